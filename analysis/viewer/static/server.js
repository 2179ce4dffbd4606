// Requests, the server's state, and its long tasks.

import { $ } from "./dom.js";

const token = new URLSearchParams(location.search).get("token");
const DOING = {
  head: "Predicting…",
  refit: "Fitting a probe…",
  rerank: "Ranking…",
  novelty: "Scoring novelty…",
  map: "Drawing the map…",
};

// What the user can put right, and is told of.
export class Refusal extends Error {}

export const state = {};
const listeners = {};
export const on = (name, listener) => (listeners[name] ??= []).push(listener);
export const tell = (name, news) => Promise.all((listeners[name] ?? []).map((listener) => listener(news)));

export const address = (route, query = {}) => `api/${route}?${new URLSearchParams({ ...query, token })}`;

async function request(route, query, options) {
  const response = await fetch(address(route, query), options).catch(() => {
    throw new Refusal("The viewer does not answer. Is `analyze serve` still running?");
  });
  if (response.ok) return response.json();
  if (response.status === 403) throw new Refusal("The viewer was started again. Open the new address that it printed.");
  const { detail } = await response.json().catch(() => ({}));
  throw new Refusal(typeof detail === "string" ? detail : `The request failed (${response.status}).`);
}

export const get = (route, query) => request(route, query);
export const upload = (route, query, file) => request(route, query, { method: "POST", body: file });
export const post = (route, body, query) =>
  request(route, query, { method: "POST", body: JSON.stringify(body), headers: { "Content-Type": "application/json" } });

export async function refresh() {
  Object.assign(state, await get("state"));
  const running = Object.keys(state.tasks).find((name) => state.tasks[name].state === "running");
  $("#busy").textContent = DOING[running] ?? "";
  await tell("state");
}

// Resolves to the task's message.
export async function finished(name) {
  await refresh();
  while (state.tasks[name].state === "running") {
    await new Promise((resolve) => setTimeout(resolve, 300));
    await refresh();
  }
  if (state.tasks[name].state === "failed") throw new Refusal(state.tasks[name].message);
  return state.tasks[name].message;
}

export async function run(name, query) {
  await post(`tasks/${name}`, {}, query);
  return finished(name);
}
