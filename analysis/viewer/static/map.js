// The map of the embeddings: its colours, its legend, and what a click or a lasso does.

import { colourOf } from "./classes.js";
import { setScope } from "./controls.js";
import { $, dot, element, formatCount, formatValue, setOptions } from "./dom.js";
import { list } from "./gallery.js";
import { ScatterPlot } from "./scatter.js";
import { emit, get, on, runTask, state } from "./server.js";

const MOST_IN_LEGEND = 12;
const ZOOM_STEP = 1.6;
const YES_COLOUR = "#ffd166";
const NO_COLOUR = "#56b4e9";
// A numeric colour scale runs between these quantiles, so that a few outliers do not flatten it.
const SCALE_QUANTILES = [0.02, 0.98];

const plot = new ScatterPlot($("#map canvas"), {
  onClick(id) {
    if (id !== null) emit("focus", id);
  },
  onLasso(ids) {
    if (ids.length) setScope({ ids, title: isSample() ? "Lasso, on the sample" : "Lasso" });
  },
});
const isSample = () => plot.points.ids.length < plot.points.total;
let loadingPoints = null;

export async function toggleMap() {
  $("#map").hidden = !$("#map").hidden;
  $("#show-map").ariaPressed = !$("#map").hidden;
  loadingPoints ??= loadPoints();
  await loadingPoints;
  await recolourMap();
}

async function loadPoints() {
  $("#map-note").textContent = "Drawing the map. That can take a minute.";
  if (state.tasks.map?.state !== "done") await runTask("map");
  plot.points = await get("map");
  const shown = formatCount(plot.points.ids.length);
  const total = formatCount(plot.points.total);
  const which = isSample() ? `A sample of ${shown} of ${total}` : `All ${total}`;
  $("#map-note").textContent = `${which} objects. Drag to lasso, scroll to zoom, Shift-drag to move.`;
}

// Return the colour at a position from 0 to 1 on a scale from dark purple to light yellow.
const gradient = (position) => `oklch(${48 + 44 * position}% 0.15 ${290 - 190 * position})`;

// Return a function that gives the `colour` of a column's value, and the `legendValues` to show.
function colourScale(column, values) {
  if (state.numbers.includes(column) && values.length) {
    const sorted = Float64Array.from(values).sort();
    const [low, high] = SCALE_QUANTILES.map((quantile) => sorted[Math.floor(quantile * sorted.length)]);
    const position = (value) => Math.min(Math.max((value - low) / (high - low || 1), 0), 1);
    return { colour: (value) => gradient(position(value)), legendValues: [low, (low + high) / 2, high] };
  }
  const markColour = (value) => (value ? YES_COLOUR : NO_COLOUR);
  const legendValues = [...new Set(values)].sort().slice(0, MOST_IN_LEGEND);
  return { colour: column === "mark" ? markColour : colourOf, legendValues };
}

function legendText(column, value) {
  if (column === "mark") return value ? "yes" : "no";
  return formatValue(value);
}

// Colour the points by the chosen column, and dim those that are not in the current list.
export async function recolourMap() {
  if ($("#map").hidden || !plot.points.ids.length) return;
  const column = $("#colour").value;
  const { values, inside } = await get("map/colours", { column, view: list.view });
  const { colour, legendValues } = colourScale(column, values.filter((value) => value !== null));
  const entry = (value) => element("span", { className: "cut" }, dot(colour(value)), legendText(column, value));
  $("#legend").replaceChildren(...legendValues.map(entry));
  plot.colours = values.map((value) => (value === null ? null : colour(value)));
  plot.inList = inside;
  plot.draw();
}

on("list", recolourMap);
on("focus", (id) => {
  plot.focusedId = id;
  plot.draw();
});
on("state", () => {
  const labelColumns = state.classes.length ? ["label", "prediction"] : ["label"];
  const names = [...labelColumns, "mark", ...state.numbers];
  setOptions($("#colour"), names.map((name) => [name, name]));
});

$("#show-map").onclick = toggleMap;
$("#colour").onchange = ({ target }) => {
  target.blur();
  return recolourMap();
};
$("#zoom-in").onclick = () => plot.zoom(ZOOM_STEP);
$("#zoom-out").onclick = () => plot.zoom(1 / ZOOM_STEP);
$("#zoom-fit").onclick = () => plot.showAll();
