// The map of the embeddings: its colours, its legend, and what a lasso does.

import { colourOf } from "./classes.js";
import { narrow } from "./controls.js";
import { $, count, dot, element, offer, short } from "./dom.js";
import { list } from "./gallery.js";
import { Plane } from "./plane.js";
import { get, on, run, state, tell } from "./server.js";

const MOST_IN_LEGEND = 12;
const isSample = () => plane.points.ids.length < plane.points.total;
const plane = new Plane($("#map canvas"), {
  onClick: (id) => id !== null && tell("focus", id),
  onLasso: (ids) => ids.length && narrow({ ids, title: isSample() ? "Lasso, on the sample" : "Lasso" }),
});
let loading = null;

export async function toggleMap() {
  $("#map").hidden = !$("#map").hidden;
  $("#show-map").ariaPressed = !$("#map").hidden;
  await (loading ??= load());
  await recolour();
}

async function load() {
  $("#map-note").textContent = "Drawing the map. That can take a minute.";
  if (state.tasks.map?.state !== "done") await run("map");
  const { ids, total } = (plane.points = await get("map"));
  const drawn = isSample() ? `A sample of ${count(ids.length)} of ${count(total)}` : `All ${count(total)}`;
  $("#map-note").textContent = `${drawn} objects. Drag to lasso, scroll to zoom, Shift-drag to move.`;
}

const shade = (share) => `oklch(${48 + 44 * share}% 0.15 ${290 - 190 * share})`;

export async function recolour() {
  if ($("#map").hidden || !plane.points.ids.length) return;
  const column = $("#colour").value;
  const { values, inside } = await get("map/colours", { column, view: list.view });
  const known = values.filter((value) => value !== null);
  let [colour, keys] = [colourOf, [...new Set(known)].sort().slice(0, MOST_IN_LEGEND)];
  if (column === "mark") colour = (value) => (value ? "#ffd166" : "#56b4e9");
  if (state.numbers.includes(column) && known.length) {
    const sorted = Float64Array.from(known).sort();
    const [low, high] = [0.02, 0.98].map((share) => sorted[Math.floor(share * sorted.length)]);
    colour = (value) => shade(Math.min(Math.max((value - low) / (high - low || 1), 0), 1));
    keys = [low, (low + high) / 2, high];
  }
  const name = (key) => (column === "mark" ? (key ? "yes" : "no") : short(key));
  $("#legend").replaceChildren(...keys.map((key) => element("span", { className: "cut" }, dot(colour(key)), name(key))));
  Object.assign(plane, { colours: values.map((value) => (value === null ? null : colour(value))), inside });
  plane.draw();
}

on("list", recolour);
on("focus", (id) => {
  plane.focus = id;
  plane.draw();
});
on("state", () => {
  const names = ["label", ...(state.classes.length ? ["prediction"] : []), "mark", ...state.numbers];
  offer($("#colour"), names.map((name) => [name, name]));
});

$("#show-map").onclick = toggleMap;
$("#colour").onchange = ({ target }) => {
  target.blur();
  return recolour();
};
$("#zoom-in").onclick = () => plane.zoom(1.6);
$("#zoom-out").onclick = () => plane.zoom(1 / 1.6);
$("#zoom-fit").onclick = () => plane.fit();
