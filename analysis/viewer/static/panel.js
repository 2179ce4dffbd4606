// Everything about the object in focus.

import { colourOf } from "./classes.js";
import { search } from "./controls.js";
import { $, dot, element, percent, short } from "./dom.js";
import { address, get, on, state, tell } from "./server.js";

const MOST_BARS = 5;
// Neighbours and heat maps are not worth asking for while the cursor races past.
const MILLISECONDS_TO_SETTLE = 250;
const SHOWN_ELSEWHERE = ["id", "label", "mark", "confidence", "rejected"];

export let focus = null;
let [heatIsLarge, settling, drawn] = [false, null, 0];

on("focus", (id) => {
  focus = id;
  return redraw();
});

export const lookAlikes = () => focus !== null && search(focus);

export function swapHeat() {
  heatIsLarge = !heatIsLarge;
  return redraw();
}

export async function redraw() {
  const [id, mine] = [focus, ++drawn];
  clearTimeout(settling);
  if (id === null) return $("#panel").replaceChildren();
  const { values, scores } = await get("object", { id });
  if (mine !== drawn) return;
  const isClassified = state.classes.includes(scores.prediction);
  const picture = element("img", { alt: "The object", src: address("picture", { id, side: 512 }) });
  const heat = element("img", { id: "heat", alt: "", className: "pending", onload: () => (heat.className = "") });
  const [large, small] = heatIsLarge && isClassified ? [heat, picture] : [picture, heat];
  const neighbours = element("div", { id: "neighbours" });
  const parts = [
    large,
    element("h2", {}, id),
    element("p", { className: "note" }, annotations(values)),
    links(values),
    isClassified && verdict(scores, small),
    !state.classes.length && facts("Estimate", scores, 3, (name) => !name.startsWith("prediction")),
    element("h3", {}, "Look-alikes", element("button", { id: "look-alikes", onclick: lookAlikes }, "List ", element("kbd", {}, "S"))),
    neighbours,
    facts("Scores", scores, 3, (name) => name.startsWith("prediction") ? name !== "prediction_set" : name.startsWith("p_")),
    facts("Catalogue", values, 9),
  ];
  $("#panel").replaceChildren(...parts.flat().filter(Boolean));
  settling = setTimeout(async () => {
    if (isClassified) heat.src = address("heat", { id, positive: scores.prediction, side: 512, ...state.head });
    const { objects } = await get("neighbours", { id, count: 8 });
    neighbours.append(...objects.map(neighbour));
    if (!objects.length) neighbours.replaceWith(element("p", { className: "note" }, "It has no vector. `store info` says why."));
  }, MILLISECONDS_TO_SETTLE);
}

function annotations({ label, mark }) {
  const marked = mark === null ? "" : ` · marked ${mark ? "yes" : "no"}`;
  return label === null ? ["No label", marked] : [dot(colourOf(label)), `Labelled ${label}`, marked];
}

function links({ ra, dec }) {
  if (ra === null || dec === null) return null;
  const at = `${ra.toFixed(6)} ${dec < 0 ? "" : "+"}${dec.toFixed(6)}`;
  const sites = [
    ["Legacy Survey", "https://www.legacysurvey.org/viewer", { ra, dec, zoom: 16, mark: `${ra},${dec}` }],
    ["SIMBAD", "https://simbad.cds.unistra.fr/simbad/sim-coo", { Coord: at, Radius: 10, "Radius.unit": "arcsec" }],
    ["Aladin", "https://aladin.cds.unistra.fr/AladinLite/", { target: at, fov: 0.03 }],
  ];
  const link = ([name, site, query]) => {
    const href = `${site}?${new URLSearchParams(query).toString().replaceAll("+", "%20")}`;
    return element("a", { href, target: "_blank", rel: "noreferrer" }, `${name} ↗`);
  };
  return element("p", { className: "links" }, sites.map(link));
}

function verdict(scores, inset) {
  const likeliest = state.classes.map((name) => [name, scores[`p_${name}`]]).sort((a, b) => b[1] - a[1]);
  const bars = likeliest.slice(0, MOST_BARS).map(([name, share]) => {
    const bar = element("i", { style: { width: `${100 * share}%`, background: colourOf(name) } });
    return element("div", { className: "bar" }, element("span", { className: "cut" }, name), percent(share), bar);
  });
  const swap = element("button", { id: "inset", className: "bare", onclick: swapHeat }, inset, heatIsLarge ? "picture" : "heat map");
  return [
    element("h3", {}, "Prediction"),
    element("div", { className: "verdict" }, element("div", { className: "bars" }, bars), swap),
    scores.rejected && element("p", { className: "warning" }, "Rejected, as unlike the training set."),
  ];
}

function neighbour({ id, label, distance }) {
  const picture = element("img", { alt: id, src: address("picture", { id }) });
  const title = label === null ? id : `${id}, ${label}`;
  const parts = [picture, label !== null && dot(colourOf(label)), distance.toFixed(3)];
  return element("button", { className: "bare", title, onclick: () => tell("focus", id) }, parts);
}

function facts(title, values, digits, isLeftOut = () => false) {
  const shown = Object.entries(values).filter(([name, value]) => value !== null && !SHOWN_ELSEWHERE.includes(name) && !isLeftOut(name));
  const rows = shown.flatMap(([name, value]) => [element("dt", {}, name), element("dd", {}, short(value, digits))]);
  return shown.length ? [element("h3", {}, title), element("dl", {}, rows)] : null;
}
