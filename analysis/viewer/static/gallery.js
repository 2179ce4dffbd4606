// The tiles of the current list, the cursor among them, and the selection.

import { colourOf } from "./classes.js";
import { $, dot, element, formatCount, formatPercent, formatValue, hideErrorToast } from "./dom.js";
import { apiUrl, emit, get, on, post } from "./server.js";

// The next page is loaded when the cursor comes this close to the last tile.
const PREFETCH_TILES = 30;
// The most objects that the server gives in one page.
const LARGEST_PAGE = 1000;

export const list = {
  view: null, // The server's key for this list.
  asked: false, // Whether a model picked the objects, so that labels given here are for training only.
  total: 0,
  objects: [], // The objects that have been loaded so far.
  sort: null,
  allSelected: false,
  waiting: false, // While this is true, the cursor is not yet on the object that the user expects.
};

const tiles = $("#tiles");
// The selection runs from the anchor to the cursor. Both are indices in the list.
let cursor = 0;
let anchor = 0;
let latestRequest = 0;
let loadingPage = null;

const endObserver = new IntersectionObserver(
  ([end]) => {
    if (end.isIntersecting) loadNextPage();
  },
  { root: $("#gallery"), rootMargin: "600px" },
);

export function setWaiting(isWaiting) {
  list.waiting = isWaiting;
  tiles.ariaBusy = isWaiting;
}

// Ask the server for the list that a query describes, and show it unless a newer one has been asked for.
export async function showList(query) {
  const request = ++latestRequest;
  setWaiting(true);
  const page = await post("views", query).finally(() => {
    if (request === latestRequest) setWaiting(false);
  });
  if (request !== latestRequest) return;
  hideErrorToast();
  Object.assign(list, { view: page.view, asked: page.asked, total: page.total, objects: [], sort: query.sort });
  tiles.replaceChildren();
  $("#gallery").scrollTop = 0;
  $("#count").textContent = `${formatCount(page.total)} object${page.total === 1 ? "" : "s"}`;
  $("#end").textContent = page.total ? "" : "Nothing passes these filters.";
  appendTiles(page.objects);
  moveTo(0);
  await emit("list");
}

function appendTiles(objects) {
  for (const object of objects) {
    const index = list.objects.length;
    list.objects.push(object);
    const picture = element("img", { loading: "lazy", alt: "", src: apiUrl("picture", { id: object.id }) });
    const onclick = (event) => moveTo(index, event.shiftKey);
    tiles.append(element("div", { className: "tile", role: "option", onclick }, picture));
    drawCaption(index);
  }
  // Observing afresh loads another page if the end of the list is still in sight.
  endObserver.disconnect();
  endObserver.observe($("#end"));
}

// Return the number on an object's tile: its value in the sort column, or else its confidence.
function captionNumber(object) {
  const value = list.sort && list.sort !== "confidence" ? object[list.sort] : null;
  if (value != null) return /^(p_|label_doubt$)/.test(list.sort) ? formatPercent(value) : formatValue(value);
  return object.confidence != null ? formatPercent(object.confidence) : null;
}

function drawCaption(index) {
  const object = list.objects[index];
  const tile = tiles.children[index];
  let predicted = null;
  if (object.prediction != null) predicted = object.rejected ? "rejected" : formatValue(object.prediction);

  if (object.suggested != null) predicted = `${object.suggested}?`;
  const tooltip = [object.id];
  if (object.label) tooltip.push(`labelled ${object.label}`);
  if (object.prediction != null) tooltip.push(`predicted ${formatValue(object.prediction)}`);
  if (object.suggested != null) tooltip.push(`the other labels suggest ${object.suggested}`);
  tile.title = tooltip.join("\n");

  while (tile.children.length > 1) tile.lastChild.remove(); // The picture stays.
  tile.append(
    element("p", {}, object.id),
    element("p", {}, element("span", { className: "cut" }, predicted), element("span", {}, captionNumber(object))),
  );
  if (object.label !== null) {
    tile.append(element("span", { className: "badge label" }, dot(colourOf(object.label)), object.label));
  }
  if (object.mark !== null) {
    const className = object.mark ? "badge mark yes" : "badge mark";
    tile.append(element("span", { className }, object.mark ? "★" : "✕"));
  }
}

// Load the list's next page, if there is one. Calls that overlap share one request.
function loadNextPage() {
  if (list.objects.length === list.total) return;
  loadingPage ??= get(`views/${list.view}`, { start: list.objects.length })
    .then((page) => {
      if (page.view === list.view) appendTiles(page.objects);
    })
    .finally(() => (loadingPage = null));
  return loadingPage;
}

// Show the changed values of some objects, which need not be in the list.
export function updateTiles(changedObjects) {
  const changedById = new Map(changedObjects.map((object) => [object.id, object]));
  list.objects.forEach((object, index) => {
    if (!changedById.has(object.id)) return;
    Object.assign(object, changedById.get(object.id));
    drawCaption(index);
  });
}

// Read the values of the objects around the cursor again.
export async function reloadTiles() {
  if (!list.total) return;
  const start = Math.max(cursor - LARGEST_PAGE / 2, 0);
  const count = Math.min(list.objects.length - start, LARGEST_PAGE);
  const page = await get(`views/${list.view}`, { start, count });
  updateTiles(page.objects);
}

export const selection = () => list.objects.slice(Math.min(anchor, cursor), Math.max(anchor, cursor) + 1);

function highlightSelection() {
  const first = list.allSelected ? 0 : Math.min(anchor, cursor);
  const last = list.allSelected ? list.total - 1 : Math.max(anchor, cursor);
  const isSeveral = last > first;
  [...tiles.children].forEach((tile, index) => {
    tile.classList.toggle("current", index === cursor);
    tile.ariaSelected = isSeveral && first <= index && index <= last;
  });
  $("#selected").textContent = isSeveral ? `${formatCount(last - first + 1)} selected` : "";
}

// Put the cursor on an index of the list. With `extend`, the selection stretches to it.
export function moveTo(index, extend = false) {
  cursor = Math.max(Math.min(index, list.objects.length - 1), 0);
  if (!extend) anchor = cursor;
  list.allSelected = false;
  highlightSelection();
  tiles.children[cursor]?.scrollIntoView({ block: "nearest" });
  if (cursor > list.objects.length - PREFETCH_TILES) loadNextPage();
  emit("focus", list.objects[cursor]?.id ?? null);
}

export function moveBy(right, down, extend) {
  const columns = getComputedStyle(tiles).gridTemplateColumns.split(" ").length;
  moveTo(cursor + right + down * columns, extend);
}

// Move the cursor to the object after the selection, loading it first if need be.
export async function advance() {
  const next = Math.max(anchor, cursor) + 1;
  const { view } = list;
  if (next === list.objects.length && next < list.total) {
    setWaiting(true);
    await loadNextPage().finally(() => {
      if (view === list.view) setWaiting(false);
    });
  }
  if (view === list.view) moveTo(next);
}

// When an object from the map or the panel takes the focus, a key labels that object alone. So nothing in the
// list should look selected.
on("focus", (id) => {
  if (id === list.objects[cursor]?.id) return;
  anchor = cursor;
  list.allSelected = false;
  highlightSelection();
});

export function selectAll() {
  list.allSelected = true;
  highlightSelection();
}
