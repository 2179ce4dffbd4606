// Starting up, the keys, and keeping in step with other tabs.

import { apply, leaveSearch, restart } from "./controls.js";
import { $, count, offer, say } from "./dom.js";
import { list, move, reread, selectEverything, selection } from "./gallery.js";
import { give, giveClass, refit, rerank, undo } from "./labelling.js";
import { recolour, toggleMap } from "./map.js";
import { lookAlikes, redraw, swapHeat } from "./panel.js";
import { Refusal, finished, get, on, refresh, run, state, tell } from "./server.js";

const MILLISECONDS_BETWEEN_LOOKS = 3000;
const MOVES = { arrowleft: [-1, 0], arrowright: [1, 0], arrowup: [0, -1], arrowdown: [0, 1] };
const KEYS = {
  ...Object.fromEntries([..."1234567890"].map((digit, number) => [digit, () => giveClass(number)])),
  x: () => give("label", null),
  y: () => give("mark", true),
  n: () => give("mark", false),
  u: () => give("mark", null),
  z: undo,
  r: rerank,
  f: refit,
  a: selectEverything,
  s: lookAlikes,
  h: swapHeat,
  m: toggleMap,
  c: () => $("#new-class input").focus(),
  "/": () => $("#text").select(),
  "?": () => $("#help").showModal(),
  escape: () => (list.everything || selection().length > 1 ? move(0, 0) : leaveSearch()),
};

addEventListener("unhandledrejection", (event) => {
  if (!(event.reason instanceof Refusal)) return;
  event.preventDefault();
  say(event.reason.message, true);
});

addEventListener("keydown", (event) => {
  const key = event.key.toLowerCase();
  if (event.target.matches("input, select")) return key === "escape" && event.target.blur();
  if ($("#help").open || event.altKey || ((event.ctrlKey || event.metaKey) && key !== "z")) return;
  if (key in MOVES) move(...MOVES[key], event.shiftKey);
  else if (key in KEYS && !event.repeat) KEYS[key]();
  else return;
  event.preventDefault();
});

on("state", () => {
  document.title = `${state.store} · skyembed`;
  $("#store").textContent = `${state.store} · ${count(state.objects)} objects · ${state.features}`;
});

on("scores", async () => {
  const { heads } = await get("heads");
  const names = [...new Set([state.head?.name ?? "", ...heads])];
  offer($("#head"), names.map((name) => [name, name || "none"]));
  $("#head").value = names[0];
  $("#head").parentElement.hidden = !names.some(Boolean);
});

$("#head").onchange = async ({ target }) => {
  target.blur();
  await run("head", { head: target.value }).finally(() => tell("scores"));
  await restart();
};
$("#show-help").onclick = KEYS["?"];
$("#help").onclick = () => $("#help").close();

let seen;
const changeable = () => JSON.stringify([state.edits, state.head]);

async function keepUp() {
  if (document.hidden) return;
  await refresh();
  if (seen !== (seen = changeable())) await Promise.all([reread(), recolour(), tell("scores")]);
}

await refresh();
seen = changeable();
await Promise.all([tell("scores"), apply()]);
setInterval(keepUp, MILLISECONDS_BETWEEN_LOOKS);
if (!state.labels.length) say("There are no labels yet. Press C to name a class, or Y to mark what you like.");
if (state.tasks.head && state.tasks.head.state !== "done") {
  finished("head").then(() => Promise.all([keepUp(), redraw()]));
}
