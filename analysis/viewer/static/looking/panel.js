// The side panel, which shows everything about the object in focus.

import { colourOf } from "../core/classes.js";
import { formatIn, isFittedOn } from "../core/columns.js";
import { $, button, dot, element, formatPercent } from "../core/dom.js";
import { emit, on } from "../core/events.js";
import { Unanswered, apiUrl, get, state } from "../core/server.js";
import { isUnsaved, noting, valueOf } from "../editing/annotations.js";
import { focusOn, focusedId, isAtEnd } from "../list/gallery.js";
import { searchByText } from "../list/searches.js";
import { heatKey, heatUrl } from "./heat.js";
import { showHeatMap, toggleLargeView } from "./large-view.js";
import { surveyLinks } from "./links.js";

const PICTURE_SIDE = 512;
const NEIGHBOURS_SHOWN = 8;
const SCORE_DIGITS = 3;
const CATALOGUE_DIGITS = 9;
// Neighbours and heat maps are asked for only once the cursor has rested on an object for this long.
const DEBOUNCE_MS = 250;
// The tables of values leave these out.
const SHOWN_ELSEWHERE = ["id", "label", "mark", "confidence", "rejected"];

let debounceTimer = null;
let latestRequest = 0;
// The details that the panel shows, as JSON.
let detailsShown = "";

export function listLookAlikes() {
  if (focusedId !== null) return searchByText(focusedId);
}

// Show at once which object is in focus, without waiting for the server, since a key may label it at any time.
function showFocus(id) {
  detailsShown = "";
  if (id === null) {
    const text = isAtEnd() ? "That was the end of the list. An arrow key goes back into it." : "";
    $("#panel").replaceChildren(element("p", { id: "list-end", className: "note" }, text));
  } else {
    const picture = element("img", { alt: "The object", src: apiUrl("picture", { id, side: PICTURE_SIDE }) });
    $("#panel").replaceChildren(
      button(picture, toggleLargeView, { className: "bare picture", title: "Enlarge (V)" }),
      element("h2", {}, id),
      element("p", { id: "annotation", className: "note" }),
      element("div", { id: "details" }),
    );
    showAnnotation();
  }
  return loadDetails();
}

function showAnnotation() {
  if (focusedId === null) return;
  const [label, mark] = [valueOf("label", focusedId), valueOf("mark", focusedId)];
  const parts = label == null ? [label === null ? "No label" : "…"] : [dot(colourOf(label)), `Labelled ${label}`];
  if (mark != null) parts.push(` · marked ${mark ? "yes" : "no"}`);
  if (isUnsaved(focusedId)) parts.push(" · not saved yet");
  $("#annotation")?.replaceChildren(...parts);
}

async function loadDetails() {
  const id = focusedId;
  const request = ++latestRequest;
  clearTimeout(debounceTimer);
  if (id === null) return;
  const reply = await noting(get("object", { id }), ({ values }) => [values]).catch(unlessUnanswered);
  if (!reply || request !== latestRequest) return;
  emit("annotations");
  const { values, scores } = reply;
  const details = JSON.stringify([id, scores, state.head, state.keys]);
  if (details !== detailsShown) drawDetails(values, scores);
  detailsShown = details;
  debounceTimer = setTimeout(() => {
    if ($("#heat") && !$("#heat").src) $("#heat").src = heatUrl(id, scores.prediction);
    fillNeighbours($("#neighbours"), id);
  }, DEBOUNCE_MS);
}

// That the server does not answer is said once, in a notice, and not for each object.
function unlessUnanswered(error) {
  if (!(error instanceof Unanswered)) throw error;
}

function drawDetails(values, scores) {
  const listButton = button(["List ", element("kbd", {}, "S")], listLookAlikes, { id: "look-alikes" });
  const parts = [
    element("p", { className: "links" }, surveyLinks(values)),
    state.classes.includes(scores.prediction) && predictionSection(scores),
    !state.classes.length && valueTable("Estimate", scores, SCORE_DIGITS, isEstimate),
    !state.classes.length && fittedNote(scores),
    element("h3", {}, "Look-alikes", listButton),
    element("div", { id: "neighbours" }),
    valueTable("Scores", scores, SCORE_DIGITS, isOtherScore),
    valueTable("Catalogue", values, CATALOGUE_DIGITS),
  ];
  $("#details").replaceChildren(...parts.flat().filter(Boolean));
}

const isEstimate = (name) => name.startsWith("prediction");

// Predictions, estimates and class probabilities have their own sections.
function isOtherScore(name) {
  return name === "prediction_set" || !(name.startsWith("prediction") || name.startsWith("p_"));
}

// Return a line that says whether the head had seen the object's label, or null if it had none to see.
function fittedNote({ split }) {
  if (isFittedOn(split)) {
    return element("p", { className: "warning" }, "The head was fitted on this object, so this is no real prediction.");
  }
  return split != null && element("p", { className: "note" }, "Held out: predicted without its label.");
}

// Return a bar for every class, the likeliest first, and the heat map of that one.
function predictionSection(scores) {
  const likeliest = state.classes.map((name) => [name, scores[`p_${name}`]]).sort((a, b) => b[1] - a[1]);
  const bars = likeliest.map(([name, probability]) => {
    const text = element("span", { className: "cut", title: name }, name);
    const bar = element("i", { style: { width: `${100 * probability}%`, background: colourOf(name) } });
    return element("div", { className: "bar" }, text, formatPercent(probability), bar);
  });
  const heat = element("img", { id: "heat", alt: "", className: "pending", onload: () => (heat.className = "") });
  const inset = button(heat, showHeatMap, { className: "bare", title: "Enlarge the heat map (H)" });
  return [
    element("h3", {}, "Prediction"),
    fittedNote(scores),
    scores.rejected && element("p", { className: "warning" }, "Rejected, as unlike the training set."),
    element(
      "div",
      { className: "verdict" },
      element("div", { className: "bars" }, bars),
      element("div", { id: "inset" }, inset, heatKey(scores.prediction)),
    ),
  ];
}

async function fillNeighbours(container, id) {
  const reply = await noting(get("neighbours", { id, count: NEIGHBOURS_SHOWN })).catch(unlessUnanswered);
  // Buttons that are replaced under the mouse lose their click, so unchanged ones stay.
  if (!reply || container.drawn === JSON.stringify(reply)) return;
  container.drawn = JSON.stringify(reply);
  if (reply.objects.length) container.replaceChildren(...reply.objects.map(neighbourButton));
  else container.replaceChildren(element("p", { className: "note" }, "It has no vector. `store info` says why."));
}

function neighbourButton({ id, label, distance }) {
  const picture = element("img", { alt: id, src: apiUrl("picture", { id }) });
  const title = label === null ? id : `${id}, labelled ${label}`;
  const parts = [picture, label !== null && dot(colourOf(label)), distance.toFixed(3)];
  return button(parts, () => focusOn(id), { className: "bare", title });
}

// Return a heading and a table of the values whose names pass `isWanted`, or null if there are none.
function valueTable(title, values, digits, isWanted = () => true) {
  const wanted = Object.entries(values).filter(
    ([name, value]) => value !== null && !SHOWN_ELSEWHERE.includes(name) && isWanted(name),
  );
  if (!wanted.length) return null;
  const rows = wanted.flatMap(([name, value]) => [element("dt", {}, name), element("dd", {}, formatIn(name, value, digits))]);
  return [element("h3", {}, title), element("dl", {}, rows)];
}

on("focus", showFocus);
on("annotations", showAnnotation);
on("refresh", loadDetails);
