// Starting the page, its keyboard shortcuts, and polling for changes that were made in other tabs.

import { applyControls, leaveSearch, resetControls } from "./controls.js";
import { $, formatCount, setOptions, showToast } from "./dom.js";
import { list, moveBy, reloadTiles, selectAll, selection } from "./gallery.js";
import { annotate, labelAsClass, refit, rerank, undo } from "./labelling.js";
import { recolourMap, toggleMap } from "./map.js";
import { listLookAlikes, redrawPanel, toggleHeatMapSize } from "./panel.js";
import { UserError, emit, get, on, refreshState, runTask, state, waitForTask } from "./server.js";

const POLL_MS = 3000;
// Each arrow key's step, as [right, down].
const MOVES = { arrowleft: [-1, 0], arrowright: [1, 0], arrowup: [0, -1], arrowdown: [0, 1] };
const SHORTCUTS = {
  ...Object.fromEntries([..."1234567890"].map((digit, index) => [digit, () => labelAsClass(index)])),
  x: () => annotate("label", null),
  y: () => annotate("mark", true),
  n: () => annotate("mark", false),
  u: () => annotate("mark", null),
  z: undo,
  r: rerank,
  f: refit,
  a: selectAll,
  s: listLookAlikes,
  h: toggleHeatMapSize,
  m: toggleMap,
  c: () => $("#new-class input").focus(),
  "/": () => $("#text").select(),
  "?": showHelp,
  escape: leaveSelectionOrSearch,
};

function showHelp() {
  $("#help").showModal();
}

function leaveSelectionOrSearch() {
  if (list.allSelected || selection().length > 1) moveBy(0, 0);
  else leaveSearch();
}

addEventListener("unhandledrejection", (event) => {
  if (!(event.reason instanceof UserError)) return;
  event.preventDefault();
  showToast(event.reason.message, true);
});

addEventListener("keydown", (event) => {
  const key = event.key.toLowerCase();
  if (event.target.matches("input, select")) {
    if (key === "escape") event.target.blur();
    return;
  }
  // The browser keeps its own shortcuts, except that Ctrl+Z undoes an edit.
  const isForBrowser = event.altKey || ((event.ctrlKey || event.metaKey) && key !== "z");
  if ($("#help").open || isForBrowser) return;
  if (key in MOVES) moveBy(...MOVES[key], event.shiftKey);
  else if (key in SHORTCUTS && !event.repeat) SHORTCUTS[key]();
  else return;
  event.preventDefault();
});

on("state", () => {
  document.title = `${state.store} · skyembed`;
  $("#store").textContent = `${state.store} · ${formatCount(state.objects)} objects · ${state.features}`;
  if (state.grader) $("#store").prepend(`Grading as ${state.grader} · `);
  $("#stale").hidden = !state.stale;
  $("#stale").title = state.stale ?? "";
});

on("scores", async () => {
  const { heads } = await get("heads");
  const current = state.head?.name ?? "";
  const names = [...new Set([current, ...heads])];
  setOptions($("#head"), names.map((name) => [name, name || "none"]));
  $("#head").value = current;
  $("#head").parentElement.hidden = !names.some(Boolean);
});

$("#head").onchange = async ({ target }) => {
  target.blur();
  await runTask("head", { head: target.value }).finally(() => emit("scores"));
  await resetControls();
};
$("#show-help").onclick = showHelp;
$("#help").onclick = () => $("#help").close();

// This text changes whenever anyone edits a label or a mark, or changes the head.
const serverVersion = () => JSON.stringify([state.edits, state.head]);
let versionShown;

async function pollForChanges() {
  if (document.hidden) return;
  await refreshState();
  if (serverVersion() === versionShown) return;
  versionShown = serverVersion();
  await Promise.all([reloadTiles(), recolourMap(), emit("scores")]);
}

await refreshState();
versionShown = serverVersion();
await Promise.all([emit("scores"), applyControls()]);
setInterval(pollForChanges, POLL_MS);
if (!state.labels.length && !state.grade_names.length) showToast("There are no labels yet. Press C to name a class, or Y to mark what you like.");
// The page may open while the server is still predicting with its first head.
if (state.tasks.head && state.tasks.head.state !== "done") {
  waitForTask("head").then(() => Promise.all([pollForChanges(), redrawPanel()]));
}
