// Requests to the server, its state and its background tasks.

import { $, pause } from "./dom.js";
import { emit } from "./events.js";
import { identity, readStored, writeStored } from "./storage.js";

const TASK_POLL_MS = 300;
const STATE_TIMEOUT_MS = 10000;
// With these statuses the server has understood a request and refused it, so there is no use in repeating it.
const REFUSALS = [400, 413, 422];
const BUSY_TEXTS = {
  head: "Predicting…",
  refit: "Fitting a probe…",
  propose: "Choosing what to label…",
  rerank: "Ranking…",
  audit: "Checking the labels…",
  novelty: "Scoring novelty…",
  cluster: "Clustering…",
  map: "Drawing the map…",
};

// An error that the user can put right. Its message is shown on the page.
export class UserError extends Error {}

// A request that got no proper answer. It may have been carried out, and it may succeed later.
export class Unanswered extends UserError {}

// The latest reply of /api/state.
export const state = {};

// Each start of the viewer has a new token. The browser keeps the latest, for older tabs and for bookmarks.
const TOKEN_KEY = `token ${identity}`;
export let token = new URLSearchParams(location.search).get("token");
writeStored(TOKEN_KEY, token);

export const apiUrl = (route, query = {}) => `api/${route}?${new URLSearchParams({ ...query, token })}`;

function noAnswer() {
  throw new Unanswered(
    `The viewer does not answer. If it has stopped, run \`analyze serve\` again on port ${location.port}, ` +
      "and open its address.",
  );
}

// Return the error that a response with this status and JSON body stands for.
function errorOf(status, { detail, expired }) {
  if (expired) emit("expired");
  if (status === 403) {
    token = readStored(TOKEN_KEY) ?? token;
    return new Unanswered("The viewer was started again. Open the new address that it printed, in this browser.");
  }
  const message = typeof detail === "string" ? detail : `The request failed (${status}).`;
  return REFUSALS.includes(status) ? new UserError(message) : new Unanswered(message);
}

// Resolve to a route's response, or reject with a UserError.
export async function request(route, query, options) {
  const response = await fetch(apiUrl(route, query), options).catch(noAnswer);
  if (!response.ok) throw errorOf(response.status, await response.json().catch(() => ({})));
  return response;
}

const readJson = (response) => response.json().catch(noAnswer);

export const get = (route, query, signal) => request(route, query, { signal }).then(readJson);

export function post(route, body, query, signal) {
  const headers = { "Content-Type": "application/json" };
  return request(route, query, { method: "POST", body: JSON.stringify(body), headers, signal }).then(readJson);
}

// Send a file, and resolve to the reply. `onProgress` gets the share that has been sent, which `fetch` cannot tell.
export async function upload(route, query, file, onProgress) {
  const sending = Object.assign(new XMLHttpRequest(), { responseType: "json" });
  sending.upload.onprogress = ({ loaded, total }) => onProgress(loaded / total);
  sending.open("POST", apiUrl(route, query));
  await new Promise((resolve) => {
    sending.onloadend = resolve;
    sending.send(file);
  });
  if (!sending.status) noAnswer();
  if (sending.status !== 200 || !sending.response) throw errorOf(sending.status, sending.response ?? {});
  return sending.response;
}

let latestStateRequest = 0;
let latestStateShown = 0;

export async function refreshState() {
  const number = ++latestStateRequest;
  const reply = await get("state", {}, AbortSignal.timeout(STATE_TIMEOUT_MS));
  if (number < latestStateShown) return;
  latestStateShown = number;
  Object.assign(state, reply);
  const running = Object.keys(state.tasks).find((name) => state.tasks[name].state === "running");
  $("#busy").textContent = BUSY_TEXTS[running] ?? "";
  await emit("state");
}

export const isRunning = (task) => state.tasks[task]?.state === "running";

// Poll until a task has ended, and resolve to its { message, warnings }.
export async function waitForTask(name) {
  await refreshState();
  while (isRunning(name)) {
    await pause(TASK_POLL_MS);
    await refreshState().catch((error) => {
      if (!(error instanceof Unanswered)) throw error; // A busy server may be slow to answer.
    });
  }
  const outcome = state.tasks[name];
  if (outcome?.state !== "done") throw new UserError(outcome?.message ?? "The viewer stopped before it had finished.");
  return outcome;
}

// Start a task on the server, and resolve to its { message, warnings } when it has ended.
export async function runTask(name, query) {
  await post(`tasks/${name}`, {}, query);
  return waitForTask(name);
}
