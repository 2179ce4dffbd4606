// The tile of one object: its picture, and under it lines that each say what they are.

import { colourOf, keyOf } from "../core/classes.js";
import { formatIn, isFittedOn } from "../core/columns.js";
import { $, clamp, dot, element, formatPercent, formatValue, idText } from "../core/dom.js";
import { apiUrl, state } from "../core/server.js";
import { readStored, writeStored } from "../core/storage.js";
import { isUnsaved, valueOf } from "../editing/annotations.js";

const SIZE_KEY = "tile size";
// A tile up to this wide gets a picture of the first side, and a wider one of the second.
const LARGEST_SMALL_TILE = 190;
const PICTURE_SIDES = [224, 512];
// These columns give a list its order, and their values are not worth showing.
const UNSHOWN_SORTS = [null, "confidence", "label_next"];

const slider = $("#tile-size");
const pictureUrl = (id) => apiUrl("picture", { id, side: PICTURE_SIDES[Number(slider.value > LARGEST_SMALL_TILE)] });

export function newTile(id, onclick) {
  const picture = element("img", { loading: "lazy", alt: "", src: pictureUrl(id) });
  const tile = element("div", { className: "tile", role: "option", onclick }, picture, element("div"));
  tile.dataset.id = id;
  return tile;
}

// Return a dot in a class's colour and with its key, which tells long names apart even where they are cut.
function classDot(name) {
  const node = dot(colourOf(name));
  node.dataset.key = keyOf(name) ?? "";
  return node;
}

function line(className, name, value, number = null) {
  const parts = [element("small", { className: "cut" }, name), " ", value && element("span", { className: "cut" }, value)];
  return element("p", { className }, parts, number !== null && element("b", {}, ` ${number}`));
}

// Write an object's values on its tile. `sort` is the list's sort column, and `distance` is from a search's query.
export function drawCaption(tile, object, sort, distance) {
  const { id, prediction, confidence } = object;
  const [label, mark] = [valueOf("label", id), valueOf("mark", id)];
  const drawn = JSON.stringify([object, label, mark, isUnsaved(id), state.keys, state.classes]);
  if (tile.drawn === drawn) return;
  tile.drawn = drawn;

  const lines = [element("p", { className: "id" }, idText(id))];
  if (label === null) lines.push(line("unlabelled", "no label"));
  else lines.push(line("label", "label", [classDot(label), label]));
  if (prediction != null) {
    const name = isFittedOn(object.split) ? "fitted" : "pred.";
    const value = state.classes.includes(prediction) ? [classDot(prediction), prediction] : formatValue(prediction);
    const text = object.rejected ? "rejected" : value;
    lines.push(line("prediction", name, text, confidence == null || object.rejected ? null : formatPercent(confidence)));
  }
  if (object.suggested != null) lines.push(line("suggested", "suggested", object.suggested));
  if (!UNSHOWN_SORTS.includes(sort) && object[sort] != null) lines.push(line("sorted", sort, null, formatIn(sort, object[sort])));
  if (distance !== undefined) lines.push(line("distance", "distance", null, distance.toFixed(3)));

  tile.title = lines.map((one) => one.textContent).join("\n");
  if (isFittedOn(object.split)) tile.title += "\nThe head was fitted on this object, so that is no real prediction.";
  const badge = mark !== null && element("span", { className: mark ? "mark yes" : "mark" }, mark ? "★" : "✕");
  tile.lastChild.replaceWith(element("div", {}, lines, badge));
  tile.classList.toggle("unsaved", isUnsaved(id));
}

function applyTileSize() {
  $("#tiles").style.setProperty("--tile", `${slider.value}px`);
  for (const tile of $("#tiles").children) tile.firstChild.src = pictureUrl(tile.dataset.id);
  $(".tile.current")?.scrollIntoView({ block: "nearest" });
  writeStored(SIZE_KEY, slider.value);
}

// Make the tiles larger or smaller by some steps of the slider.
export function resizeTiles(steps) {
  slider.value = clamp(Number(slider.value) + steps * slider.step, slider.min, slider.max);
  applyTileSize();
}

slider.oninput = applyTileSize;
slider.onpointerup = () => slider.blur();
slider.value = readStored(SIZE_KEY) ?? slider.value;
applyTileSize();
