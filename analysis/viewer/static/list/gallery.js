// The part of the current list that is loaded, the cursor in it, the selection, and the object in focus.

import { updateAddress } from "../core/address.js";
import { $, clamp, formatCount, onClick, plural } from "../core/dom.js";
import { emit, on } from "../core/events.js";
import { get } from "../core/server.js";
import { noting } from "../editing/annotations.js";
import { drawCaption, newTile } from "./tiles.js";

const PAGE_SIZE = 60;
// The next page is loaded when the cursor comes this close to the last tile.
const PREFETCH_TILES = 30;
// The most objects that the server gives in one page.
const LARGEST_PAGE = 1000;

export const list = {
  view: null, // The server's key for this list.
  asked: false, // Whether a model picked the objects, so that labels given here are for training only.
  total: 0,
  start: 0, // The index in the list of the first object that is loaded.
  objects: [], // The objects that are loaded.
  sort: null,
  asMade: null, // Every object's [id, label, mark] when the list was made, unless it is long.
  distances: new Map(), // In a search, each id's distance from the query.
  isAllSelected: false,
  isWaiting: false, // While this is true, the list is about to be replaced, so edits are not taken.
};

// The object that the panel shows, and that a key labels. It is null past the end of the list.
export let focusedId = null;

const tiles = $("#tiles");
// The selection runs from the anchor to the cursor. Both are indices in the list.
let cursor = 0;
let anchor = 0;
// This is false while the focus is on an object from elsewhere, such as the map, or on none.
let isOnCursor = false;
let isPastEnd = false;
let loadingPage = null;
// The objects that a model has put under the cursor. They stay picked if they are then labelled in another list.
const pickedIds = new Set();

const end = () => list.start + list.objects.length;
const objectAt = (index) => list.objects[index - list.start];

const endObserver = new IntersectionObserver(
  ([entry]) => {
    if (entry.isIntersecting) loadNextPage();
  },
  { root: $("#gallery"), rootMargin: "600px" },
);

export function setWaiting(isWaiting) {
  list.isWaiting = isWaiting;
  tiles.ariaBusy = isWaiting;
}

// Show the first page of a new list, with the cursor at the page's `place`.
export function showList(page, sort, distances) {
  const { view, asked, total, start } = page;
  Object.assign(list, { view, asked, total, start, sort, distances, asMade: page.as_made, objects: [] });
  $("#outdated").hidden = true;
  loadingPage = null;
  tiles.replaceChildren();
  $("#gallery").scrollTop = 0;
  $("#count").textContent = plural(total, "object");
  $("#end").textContent = total ? "" : "Nothing passes these filters.";
  addPage(page);
  moveTo(page.place);
}

// Add a page that ends where the loaded objects start, or starts where they end.
function addPage(page) {
  const objects = page.objects.map((object, offset) => ({ values: object, id: object.id, asked: page.asked_by_object[offset] }));
  const newTiles = objects.map(({ id }, offset) => newTile(id, (event) => moveTo(page.start + offset, event.shiftKey)));
  if (page.start < list.start) {
    list.start = page.start;
    list.objects.unshift(...objects);
    tiles.prepend(...newTiles);
  } else {
    list.objects.push(...objects);
    tiles.append(...newTiles);
  }
  $("#earlier").hidden = list.start === 0;
  drawCaptions();
  highlightSelection();
  // Observing afresh loads another page if the end of the list is still in sight.
  endObserver.disconnect();
  endObserver.observe($("#end"));
}

function drawCaptions() {
  let tile = tiles.firstChild;
  for (const { id, values } of list.objects) {
    drawCaption(tile, values, list.sort, list.distances.get(id));
    tile = tile.nextSibling;
  }
}

// Load some objects beside those that are loaded. Calls that overlap share one request.
function loadPage(start, count) {
  const { view } = list;
  loadingPage ??= noting(get(`views/${view}`, { start, count }))
    .then((page) => view === list.view && addPage(page))
    .finally(() => {
      if (view === list.view) loadingPage = null;
    });
  return loadingPage;
}

const loadNextPage = () => end() < list.total && loadPage(end(), PAGE_SIZE);

function loadEarlierPage() {
  const start = Math.max(list.start - PAGE_SIZE, 0);
  return start < list.start && loadPage(start, list.start - start);
}

// Read the values of the objects around the cursor again.
async function reloadTiles() {
  if (!list.total) return;
  const start = Math.max(cursor - LARGEST_PAGE / 2, list.start);
  const page = await noting(get(`views/${list.view}`, { start, count: Math.min(end() - start, LARGEST_PAGE) }));
  if (page.view !== list.view) return;
  $("#outdated").hidden = !page.outdated;
  page.objects.forEach((values, offset) => (objectAt(start + offset).values = values));
  await emit("annotations");
}

// Return the { id, asked } of each object that an edit applies to, unless the whole list is selected.
export function targets() {
  if (!isOnCursor) return focusedId === null ? [] : [{ id: focusedId, asked: list.asked }];
  const selected = list.objects.slice(Math.min(anchor, cursor) - list.start, Math.max(anchor, cursor) - list.start + 1);
  return selected.map(({ id, asked }) => ({ id, asked: asked || pickedIds.has(id) }));
}

export const hasSelection = () => list.isAllSelected || targets().length > 1;

export const isAtEnd = () => isPastEnd;

function highlightSelection() {
  const first = list.isAllSelected ? 0 : Math.min(anchor, cursor);
  const last = list.isAllSelected ? list.total - 1 : Math.max(anchor, cursor);
  const isSeveral = hasSelection();
  [...tiles.children].forEach((tile, offset) => {
    const index = list.start + offset;
    tile.classList.toggle("current", isOnCursor && index === cursor);
    tile.ariaSelected = isSeveral && first <= index && index <= last;
  });
  $("#selected").hidden = !isSeveral;
  $("#selected").textContent = isSeveral ? `${formatCount(last - first + 1)} selected` : "";
}

function setFocus(id) {
  focusedId = id;
  list.isAllSelected = false;
  highlightSelection();
  const object = objectAt(cursor)?.id;
  updateAddress({ object, place: cursor || null, aside: isOnCursor ? null : id, end: isPastEnd ? "1" : null });
  emit("focus", id);
}

// Put the cursor on an index of the list. With `extend`, the selection stretches to it.
export function moveTo(index, extend = false) {
  cursor = clamp(index, list.start, Math.max(end() - 1, 0));
  if (!extend) anchor = cursor;
  isOnCursor = list.total > 0;
  isPastEnd = false;
  if (objectAt(cursor)?.asked) pickedIds.add(objectAt(cursor).id);
  setFocus(objectAt(cursor)?.id ?? null);
  tiles.children[cursor - list.start]?.scrollIntoView({ block: "nearest" });
  if (cursor > end() - PREFETCH_TILES) loadNextPage();
  else if (cursor === list.start) loadEarlierPage();
}

// Move the cursor. If the focus is elsewhere, it only returns to the cursor.
export function moveBy(right, down, extend = false) {
  const columns = getComputedStyle(tiles).gridTemplateColumns.split(" ").length;
  moveTo(isOnCursor ? cursor + right + down * columns : cursor, extend);
}

// Focus on an object, or on none, and leave the cursor where it is. A key then labels that object alone.
export function focusOn(id, pastEnd = isPastEnd) {
  anchor = cursor;
  isOnCursor = false;
  isPastEnd = pastEnd;
  setFocus(id);
}

// Put the cursor on an object if it is loaded, or else only focus on it.
export function bringIntoFocus(id) {
  const offset = list.objects.findIndex((object) => object.id === id);
  if (offset >= 0) moveTo(list.start + offset);
  else focusOn(id);
}

// Move on after an edit. The focus never stays on the edited object, where the next key would overwrite the edit.
export async function advance() {
  if (!isOnCursor && isPastEnd) return focusOn(null);
  if (!isOnCursor && focusedId !== objectAt(cursor)?.id) return moveTo(cursor);
  const next = list.isAllSelected ? list.total : Math.max(anchor, cursor) + 1;
  if (next < end()) return moveTo(next);
  focusOn(null, next === list.total);
  const { view } = list;
  while (view === list.view && next >= end() && next < list.total) await loadNextPage();
  if (view === list.view && focusedId === null && next < end()) moveTo(next);
}

export function selectAll() {
  if (!list.total) return;
  if (!isOnCursor) moveTo(cursor);
  list.isAllSelected = true;
  highlightSelection();
}

on("annotations", drawCaptions);
on("refresh", reloadTiles);
onClick($("#earlier"), loadEarlierPage);
onClick($("#selected"), () => moveTo(cursor));
