// Requests to the server, its state and its background tasks, and the events that connect the page's modules.

import { $ } from "./dom.js";

const token = new URLSearchParams(location.search).get("token");
const TASK_POLL_MS = 300;
const BUSY_TEXTS = {
  head: "Predicting…",
  refit: "Fitting a probe…",
  rerank: "Ranking…",
  novelty: "Scoring novelty…",
  map: "Drawing the map…",
};

// An error that the user can put right. Its message is shown on the page.
export class UserError extends Error {}

// The latest reply of /api/state.
export const state = {};

// The events are:
//   "state"   `state` has been read again, or a class has been added.
//   "scores"  The head or the computed columns may have changed.
//   "list"    The gallery shows a new list.
//   "focus"   Another object is in focus. Listeners get its id, or null.
const listeners = {};

export function on(event, listener) {
  listeners[event] ??= [];
  listeners[event].push(listener);
}

// Call an event's listeners, and resolve when all have finished.
export const emit = (event, detail) => Promise.all((listeners[event] ?? []).map((listener) => listener(detail)));

export const apiUrl = (route, query = {}) => `api/${route}?${new URLSearchParams({ ...query, token })}`;

// Resolve to a route's JSON reply, or reject with a UserError.
async function request(route, query, options) {
  const response = await fetch(apiUrl(route, query), options).catch(() => {
    throw new UserError("The viewer does not answer. Is `analyze serve` still running?");
  });
  if (response.ok) return response.json();
  if (response.status === 403) {
    throw new UserError("The viewer was started again. Open the new address that it printed.");
  }
  const { detail } = await response.json().catch(() => ({}));
  throw new UserError(typeof detail === "string" ? detail : `The request failed (${response.status}).`);
}

export const get = (route, query) => request(route, query);

export const upload = (route, query, file) => request(route, query, { method: "POST", body: file });

export function post(route, body, query) {
  const headers = { "Content-Type": "application/json" };
  return request(route, query, { method: "POST", body: JSON.stringify(body), headers });
}

export async function refreshState() {
  Object.assign(state, await get("state"));
  const running = Object.keys(state.tasks).find((name) => state.tasks[name].state === "running");
  $("#busy").textContent = BUSY_TEXTS[running] ?? "";
  await emit("state");
}

// Poll until a task has ended, and resolve to its message.
export async function waitForTask(name) {
  await refreshState();
  while (state.tasks[name].state === "running") {
    await new Promise((resolve) => setTimeout(resolve, TASK_POLL_MS));
    await refreshState();
  }
  if (state.tasks[name].state === "failed") throw new UserError(state.tasks[name].message);
  return state.tasks[name].message;
}

// Start a task on the server, and resolve to its message when it has ended.
export async function runTask(name, query) {
  await post(`tasks/${name}`, {}, query);
  return waitForTask(name);
}
