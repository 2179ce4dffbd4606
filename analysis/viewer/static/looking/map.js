// The map of the embeddings: its colours, its legend, and what a click or a lasso does.

import { address, updateAddress } from "../core/address.js";
import { colourAt, colourOf } from "../core/classes.js";
import { formatIn } from "../core/columns.js";
import { $, clamp, dot, element, formatCount, onClick, setOptions } from "../core/dom.js";
import { on } from "../core/events.js";
import { get, runTask, state } from "../core/server.js";
import { focusOn, list } from "../list/gallery.js";
import { narrowTo } from "../list/searches.js";
import { ScatterPlot } from "./scatter.js";

const MOST_IN_LEGEND = 30;
const ZOOM_STEP = 1.6;
const YES_COLOUR = "#ffd166";
const NO_COLOUR = "#56b4e9";
// A numeric colour scale runs between these quantiles, so that a few outliers do not flatten it.
const SCALE_QUANTILES = [0.02, 0.98];

const plot = new ScatterPlot($("#map canvas"), {
  onClick(id) {
    if (id !== null) focusOn(id);
  },
  onLasso(ids) {
    if (ids.length) narrowTo(ids, isSample() ? "Lasso, on the sample" : "Lasso");
  },
});
const isSample = () => plot.points.ids.length < plot.points.total;
let loadingPoints = null;
let latestRequest = 0;

export function toggleMap() {
  updateAddress({ map: address.map ? null : "1" });
  return showMap();
}

// Show or hide the map, in the colours that the address asks for.
async function showMap() {
  $("#map").hidden = !address.map;
  $("#show-map").ariaPressed = Boolean(address.map);
  if (!address.map) return;
  const usual = state.clusters && !state.labels.length ? state.cluster_column : "label";
  $("#colour").value = address.colour ?? usual;
  $("#colour").value ||= usual; // The address may name a column that is not there now.
  loadingPoints ??= loadPoints().catch((error) => {
    loadingPoints = null;
    throw error;
  });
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
  if (column === state.cluster_column && state.clusters) {
    const numbers = Array.from({ length: Math.min(state.clusters, MOST_IN_LEGEND) }, (_, place) => place + 1);
    return { colour: (number) => colourAt(number - 1), legendValues: numbers };
  }
  if (state.numbers.includes(column) && values.length) {
    const sorted = Float64Array.from(values).sort();
    const [low, high] = SCALE_QUANTILES.map((quantile) => sorted[Math.floor(quantile * sorted.length)]);
    const position = (value) => clamp((value - low) / (high - low || 1), 0, 1);
    return { colour: (value) => gradient(position(value)), legendValues: [low, (low + high) / 2, high] };
  }
  const markColour = (value) => (value ? YES_COLOUR : NO_COLOUR);
  const legendValues = [...new Set(values)].sort().slice(0, MOST_IN_LEGEND);
  return { colour: column === "mark" ? markColour : colourOf, legendValues };
}

function legendText(column, value) {
  if (column === "mark") return value ? "yes" : "no";
  return column === state.cluster_column ? `cluster ${value}` : formatIn(column, value);
}

// Colour the points by the chosen column, and dim those that are not in the current list.
async function recolourMap() {
  if ($("#map").hidden || !plot.points.ids.length) return;
  const column = $("#colour").value;
  const request = ++latestRequest;
  const { values, inside } = await get("map/colours", { column, view: list.view });
  if (request !== latestRequest) return;
  const { colour, legendValues } = colourScale(column, values.filter((value) => value !== null));
  const entry = (value) => element("span", { className: "cut" }, dot(colour(value)), legendText(column, value));
  $("#legend").replaceChildren(...legendValues.map(entry));
  plot.colours = values.map((value) => (value === null ? null : colour(value)));
  plot.inList = inside;
  plot.draw();
}

on("list", showMap);
on("refresh", recolourMap);
on("focus", (id) => {
  plot.focusedId = id;
  plot.draw();
});
on("state", () => {
  const categories = ["label", state.classes.length && "prediction", state.clusters && state.cluster_column, "mark"];
  const names = new Set([...categories.filter(Boolean), ...state.numbers]);
  setOptions($("#colour"), [...names].map((name) => [name, name]));
});

$("#colour").onchange = ({ target }) => {
  target.blur();
  updateAddress({ colour: target.value });
  return recolourMap();
};
onClick($("#zoom-in"), () => plot.zoom(ZOOM_STEP));
onClick($("#zoom-out"), () => plot.zoom(1 / ZOOM_STEP));
onClick($("#zoom-fit"), () => plot.showAll());
