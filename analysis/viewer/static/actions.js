// Everything that the user can do with a key. Each action has a button too.

import { CLASS_KEYS } from "./core/classes.js";
import { $, onClick } from "./core/dom.js";
import { editClasses } from "./editing/class-buttons.js";
import { annotate, labelWithKey, redo, undo } from "./editing/labelling.js";
import { findClusters, propose, refit, rerank, takeOffer } from "./editing/learning.js";
import { hasSelection, moveBy, selectAll } from "./list/gallery.js";
import { leaveSearch } from "./list/navigation.js";
import { resizeTiles } from "./list/tiles.js";
import { isLargeViewOpen, showHeatMap, toggleLargeView, zoomLargeView } from "./looking/large-view.js";
import { toggleMap } from "./looking/map.js";
import { listLookAlikes } from "./looking/panel.js";

// Each arrow key's step, as [right, down].
const MOVES = { arrowleft: [-1, 0], arrowright: [1, 0], arrowup: [0, -1], arrowdown: [0, 1] };

const enlarge = (steps) => (isLargeViewOpen() ? zoomLargeView(steps) : resizeTiles(steps));

// Each action as [key, id of its button, function]. A null button is made by the action's own module.
const ACTIONS = [
  ...CLASS_KEYS.map((key, place) => [key, null, () => labelWithKey(place)]),
  ["x", "unlabel", () => annotate("label", null)],
  ["y", "yes", () => annotate("mark", true)],
  ["n", "no", () => annotate("mark", false)],
  ["u", "unmark", () => annotate("mark", null)],
  ["z", "undo", undo],
  ["shift+z", "redo", redo],
  ["a", "select-all", selectAll],
  ["c", null, () => $("#new-class input").focus()],
  ["e", "edit-classes", editClasses],
  ["p", "propose", propose],
  ["f", "refit", refit],
  ["r", "rerank", rerank],
  ["g", "find-clusters", findClusters],
  ["l", null, takeOffer],
  ["s", null, listLookAlikes],
  ["v", "show-large", toggleLargeView],
  ["h", null, showHeatMap],
  ["m", "show-map", toggleMap],
  ["+", null, () => enlarge(1)],
  ["=", null, () => enlarge(1)],
  ["-", null, () => enlarge(-1)],
  ["/", null, () => $("#text").select()],
  ["?", "show-help", () => $("#help").showModal()],
  ["escape", null, stepBack],
  [null, "previous", () => moveBy(-1, 0)],
  [null, "next", () => moveBy(1, 0)],
];
const ACTION_BY_KEY = new Map(ACTIONS.map(([key, , action]) => [key, action]));

function stepBack() {
  if (hasSelection()) return moveBy(0, 0);
  return isLargeViewOpen() ? toggleLargeView() : leaveSearch();
}

// Return the name of a key press in `ACTIONS` or `MOVES`, or null if it is one of the browser's own shortcuts.
function keyName({ key, shiftKey, ctrlKey, metaKey, altKey }) {
  const name = key.toLowerCase();
  if (altKey) return null;
  if (name === "z") return shiftKey ? "shift+z" : "z";
  if (ctrlKey && name === "y") return "shift+z";
  return ctrlKey || metaKey ? null : name;
}

addEventListener("keydown", (event) => {
  if ($("dialog[open]")) return;
  const key = keyName(event);
  // A field of a dialog that has just been closed keeps the focus for a moment.
  if (event.target.matches(":is(input, select):not(dialog *)")) {
    // A menu, a box or a slider may keep the focus unnoticed. It needs no letters or digits, so they pass.
    const passes = event.target.matches("select, [type=checkbox], [type=range]") && /^\w$/.test(key);
    if (passes || key === "escape") event.target.blur();
    if (!passes) return;
  }
  if (key in MOVES) moveBy(...MOVES[key], event.shiftKey);
  else if (key !== null && ACTION_BY_KEY.has(key) && !event.repeat) ACTION_BY_KEY.get(key)();
  else return;
  event.preventDefault();
});

for (const [, id, action] of ACTIONS) {
  if (id) onClick($(`#${id}`), action);
}
$("#cluster-form").onsubmit = (event) => {
  event.preventDefault();
  document.activeElement.blur();
  return findClusters();
};
