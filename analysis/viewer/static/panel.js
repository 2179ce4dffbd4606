// The side panel, which shows everything about the object in focus.

import { colourOf } from "./classes.js";
import { searchByText } from "./controls.js";
import { $, dot, element, formatPercent, formatValue } from "./dom.js";
import { apiUrl, emit, get, on, state } from "./server.js";

const PICTURE_SIDE = 512;
const MOST_BARS = 5;
const NEIGHBOURS_SHOWN = 8;
const SCORE_DIGITS = 3;
const CATALOGUE_DIGITS = 9;
// Neighbours and heat maps are asked for only once the cursor has rested on an object for this long.
const DEBOUNCE_MS = 250;
// The tables of values leave these out.
const SHOWN_ELSEWHERE = ["id", "label", "mark", "confidence", "rejected"];

export let focusedId = null;
let heatMapIsLarge = false;
let debounceTimer = null;
let latestRedraw = 0;

on("focus", (id) => {
  focusedId = id;
  return redrawPanel();
});

export function listLookAlikes() {
  if (focusedId !== null) return searchByText(focusedId);
}

export function toggleHeatMapSize() {
  heatMapIsLarge = !heatMapIsLarge;
  return redrawPanel();
}

export async function redrawPanel() {
  const id = focusedId;
  const redraw = ++latestRedraw;
  clearTimeout(debounceTimer);
  if (id === null) return $("#panel").replaceChildren();
  const { values, scores } = await get("object", { id });
  if (redraw !== latestRedraw) return;

  const isClassified = state.classes.includes(scores.prediction);
  const picture = element("img", { alt: "The object", src: apiUrl("picture", { id, side: PICTURE_SIDE }) });
  const heat = element("img", { id: "heat", alt: "", className: "pending", onload: () => (heat.className = "") });
  const [large, small] = heatMapIsLarge && isClassified ? [heat, picture] : [picture, heat];
  const neighbours = element("div", { id: "neighbours" });
  const listButton = element("button", { id: "look-alikes", onclick: listLookAlikes }, "List ", element("kbd", {}, "S"));
  const parts = [
    large,
    element("h2", {}, id),
    element("p", { className: "note" }, labelAndMark(values)),
    surveyLinks(values),
    isClassified && predictionSection(scores, small),
    !state.classes.length && valueTable("Estimate", scores, SCORE_DIGITS, isEstimate),
    element("h3", {}, "Look-alikes", listButton),
    neighbours,
    valueTable("Scores", scores, SCORE_DIGITS, isOtherScore),
    valueTable("Catalogue", values, CATALOGUE_DIGITS),
  ];
  $("#panel").replaceChildren(...parts.flat().filter(Boolean));

  debounceTimer = setTimeout(async () => {
    // The head's name and date are in the address so that the browser's cache does not show an older head's map.
    if (isClassified) heat.src = apiUrl("heat", { id, positive: scores.prediction, side: PICTURE_SIDE, ...state.head });
    await fillNeighbours(neighbours, id);
  }, DEBOUNCE_MS);
}

const isEstimate = (name) => name.startsWith("prediction");

// Predictions, estimates and class probabilities have their own sections.
function isOtherScore(name) {
  return name === "prediction_set" || !(name.startsWith("prediction") || name.startsWith("p_"));
}

function labelAndMark({ label, mark }) {
  const marked = mark === null ? "" : ` · marked ${mark ? "yes" : "no"}`;
  return label === null ? ["No label", marked] : [dot(colourOf(label)), `Labelled ${label}`, marked];
}

// Return links to the object's position in some sky viewers, or null if it has no position.
function surveyLinks({ ra, dec }) {
  if (ra === null || dec === null) return null;
  const position = `${ra.toFixed(6)} ${dec < 0 ? "" : "+"}${dec.toFixed(6)}`;
  const sites = [
    ["Legacy Survey", "https://www.legacysurvey.org/viewer", { ra, dec, zoom: 16, mark: `${ra},${dec}` }],
    ["SIMBAD", "https://simbad.cds.unistra.fr/simbad/sim-coo", { Coord: position, Radius: 10, "Radius.unit": "arcsec" }],
    ["Aladin", "https://aladin.cds.unistra.fr/AladinLite/", { target: position, fov: 0.03 }],
  ];
  const link = ([name, site, query]) => {
    const href = `${site}?${new URLSearchParams(query).toString().replaceAll("+", "%20")}`;
    return element("a", { href, target: "_blank", rel: "noreferrer" }, `${name} ↗`);
  };
  return element("p", { className: "links" }, sites.map(link));
}

// Return bars for the likeliest classes, beside the small `inset` picture.
function predictionSection(scores, inset) {
  const likeliest = state.classes.map((name) => [name, scores[`p_${name}`]]).sort((a, b) => b[1] - a[1]);
  const bars = likeliest.slice(0, MOST_BARS).map(([name, probability]) => {
    const text = element("span", { className: "cut" }, name);
    const bar = element("i", { style: { width: `${100 * probability}%`, background: colourOf(name) } });
    return element("div", { className: "bar" }, text, formatPercent(probability), bar);
  });
  const insetText = heatMapIsLarge ? "picture" : "heat map";
  const swapButton = element("button", { id: "inset", className: "bare", onclick: toggleHeatMapSize }, inset, insetText);
  return [
    element("h3", {}, "Prediction"),
    element("div", { className: "verdict" }, element("div", { className: "bars" }, bars), swapButton),
    ["train", "val"].includes(scores.split) && element("p", { className: "note" }, "The head was fitted on this object."),
    scores.rejected && element("p", { className: "warning" }, "Rejected, as unlike the training set."),
  ];
}

async function fillNeighbours(container, id) {
  const { objects } = await get("neighbours", { id, count: NEIGHBOURS_SHOWN });
  if (objects.length) container.append(...objects.map(neighbourButton));
  else container.replaceWith(element("p", { className: "note" }, "It has no vector. `store info` says why."));
}

function neighbourButton({ id, label, distance }) {
  const picture = element("img", { alt: id, src: apiUrl("picture", { id }) });
  const title = label === null ? id : `${id}, ${label}`;
  const parts = [picture, label !== null && dot(colourOf(label)), distance.toFixed(3)];
  return element("button", { className: "bare", title, onclick: () => emit("focus", id) }, parts);
}

// Return a heading and a table of the values whose names pass `isWanted`, or null if there are none.
function valueTable(title, values, digits, isWanted = () => true) {
  const shown = Object.entries(values).filter(
    ([name, value]) => value !== null && !SHOWN_ELSEWHERE.includes(name) && isWanted(name),
  );
  if (!shown.length) return null;
  const rows = shown.flatMap(([name, value]) => [element("dt", {}, name), element("dd", {}, formatValue(value, digits))]);
  return [element("h3", {}, title), element("dl", {}, rows)];
}
