// Starting the page, its header, and polling for changes that were made elsewhere.

import "./actions.js";
import { address, updateAddress } from "./core/address.js";
import { $, formatCount, pause, setOptions } from "./core/dom.js";
import { emit, on } from "./core/events.js";
import { closeNotice, showNotice, showToast } from "./core/notices.js";
import { Unanswered, UserError, get, isRunning, refreshState, runTask, state } from "./core/server.js";
import { PROPOSALS } from "./editing/learning.js";
import { hasUnsaved } from "./editing/outbox.js";
import "./list/controls.js";
import "./list/samp.js";

const POLL_MS = 2000;
const POLL_WHILE_PREDICTING_MS = 300;
const POLL_WITH_SAMP_MS = 700;

addEventListener("unhandledrejection", (event) => {
  if (!(event.reason instanceof UserError)) return;
  event.preventDefault();
  const isKnown = event.reason instanceof Unanswered && $("#notice-offline, #notice-unsaved");
  if (!isKnown) showToast(event.reason.message, true);
});

on("state", () => {
  document.title = `${state.store} · skyembed`;
  $("#store").textContent = `${state.store} · ${formatCount(state.objects)} objects · ${state.features}`;
  Object.assign($("#grader"), { hidden: !state.grader, textContent: `Grading as ${state.grader}` });
  $("#stale").hidden = !state.stale;
  $("#stale").title = state.stale ?? "";
});

async function showHeads() {
  const { heads } = await get("heads");
  const current = state.head?.name ?? "";
  const names = [...new Set([current, ...heads])];
  setOptions($("#head"), names.map((name) => [name, name || "none"]));
  $("#head").value = current;
  $("#head").parentElement.hidden = !names.some(Boolean);
}

// The list stays as it is, and its tiles take the other head's predictions.
$("#head").onchange = async ({ target }) => {
  target.blur();
  await runTask("head", { head: target.value }).finally(() => emit("refresh"));
};

// This text changes whenever anyone edits a label, a mark or a class, or the server computes a column.
const serverVersion = () => JSON.stringify([state.edits, state.keys, state.head, state.scores_version]);
let versionShown;
let headProblemShown = null;

async function pollForChanges() {
  await refreshState();
  closeNotice("offline");
  const { head } = state.tasks;
  if (head?.state === "failed" && head.message !== headProblemShown) {
    headProblemShown = head.message;
    showNotice("head", `The head cannot be shown. ${head.message}`, { isError: true });
  }
  if (serverVersion() === versionShown) return;
  versionShown = serverVersion();
  await emit("refresh");
}

function showOffline(error) {
  versionShown = null; // Whatever could not be loaded meanwhile is loaded once the server answers again.
  if (!(error instanceof UserError)) reportError(error);
  // The notice of unsaved edits says the same, and more.
  else if (error instanceof Unanswered && !hasUnsaved()) showNotice("offline", error.message, { isError: true });
  else closeNotice("offline");
}

on("refresh", showHeads);

await refreshState();
versionShown = serverVersion();
if (!state.labels.length && !state.grader && !state.head && !isRunning("head") && !Object.keys(address).length) {
  updateAddress(PROPOSALS);
  const text = "There are no labels yet, so the list starts with varied, typical objects. " +
    "Add your classes, and label a dozen or more.";
  showNotice("task", text);
}
await Promise.all([showHeads(), emit("address")]);
for (;;) {
  const idleMs = state.samp.joined ? POLL_WITH_SAMP_MS : POLL_MS;
  await pause(isRunning("head") ? POLL_WHILE_PREDICTING_MS : idleMs);
  if (!document.hidden) await pollForChanges().catch(showOffline);
}
