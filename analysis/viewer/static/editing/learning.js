// Learning from the labels and marks. The list that follows is only offered, so that no key lands on it unseen.

import { $ } from "../core/dom.js";
import { emit } from "../core/events.js";
import { closeNotice, showNotice } from "../core/notices.js";
import { UserError, runTask, state } from "../core/server.js";
import { showNewList } from "../list/navigation.js";
import { allSent } from "./outbox.js";

const NONE_YET = JSON.stringify(null);

// The settings of the list with which labelling begins, and goes on after a fit.
export const PROPOSALS = { sort: "label_next", direction: "up", label: NONE_YET };

// Run a task once all edits are saved, and then say how it went and offer the list with these `settings`.
async function learn(task, query, offer, settings) {
  closeNotice("task");
  await allSent();
  try {
    const { message, warnings } = await runTask(task, query);
    showNotice("task", message, { warnings, actions: { [`${offer} (L)`]: () => showNewList(settings) } });
  } catch (error) {
    if (!(error instanceof UserError)) throw error;
    showNotice("task", error.message, { isError: true });
  }
  await emit("refresh");
}

export const refit = () => learn("refit", {}, "List what to label next", PROPOSALS);

export const propose = () => learn("propose", {}, "List them", PROPOSALS);

export const rerank = () => learn("rerank", {}, "List the most interesting", { sort: "interest", mark: NONE_YET });

export function findClusters() {
  const k = $("#cluster-count").value;
  const firstCluster = { cluster: "1", sort: "typicality", colour: state.cluster_column };
  return learn("cluster", k ? { k } : {}, "List the first", firstCluster);
}

export function takeOffer() {
  $("#notice-task button:not(.bare)")?.click();
}
