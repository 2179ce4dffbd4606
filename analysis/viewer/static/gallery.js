// The tiles of the current list, the cursor among them, and the selection.

import { colourOf } from "./classes.js";
import { $, count, dot, element, hushErrors, percent, short } from "./dom.js";
import { address, get, on, post, tell } from "./server.js";

// While it is `waiting`, the cursor is not yet on the object that the user expects.
export const list = { view: null, total: 0, objects: [], sort: null, everything: false, waiting: false };
const tiles = $("#tiles");
let [cursor, anchor, asked, loading] = [0, 0, 0, null];

export function wait(isWaiting) {
  list.waiting = tiles.ariaBusy = isWaiting;
}

export async function show(query) {
  const mine = ++asked;
  wait(true);
  const page = await post("views", query).finally(() => mine === asked && wait(false));
  if (mine !== asked) return;
  hushErrors();
  Object.assign(list, { view: page.view, asked: page.asked, total: page.total, objects: [], sort: query.sort });
  tiles.replaceChildren();
  $("#gallery").scrollTop = 0;
  $("#count").textContent = `${count(page.total)} object${page.total === 1 ? "" : "s"}`;
  $("#end").textContent = page.total ? "" : "Nothing passes these filters.";
  append(page.objects);
  moveTo(0);
  await tell("list");
}

function append(objects) {
  for (const object of objects) {
    const place = list.objects.push(object) - 1;
    const picture = element("img", { loading: "lazy", alt: "", src: address("picture", { id: object.id }) });
    const onclick = (event) => moveTo(place, event.shiftKey);
    tiles.append(element("div", { className: "tile", role: "option", onclick }, picture));
    caption(place);
  }
  watcher.disconnect();
  watcher.observe($("#end"));
}

function caption(place) {
  const [object, tile] = [list.objects[place], tiles.children[place]];
  const sorted = list.sort && list.sort !== "confidence" ? object[list.sort] : null;
  const value = sorted != null ? (list.sort.startsWith("p_") ? percent : short)(sorted) : object.confidence != null && percent(object.confidence);
  const predicted = object.prediction != null && (object.rejected ? "rejected" : short(object.prediction));
  tile.title = [object.id, object.label && `labelled ${object.label}`, predicted && `predicted ${short(object.prediction)}`].filter(Boolean).join("\n");
  while (tile.children.length > 1) tile.lastChild.remove();
  tile.append(
    ...[
      element("p", {}, object.id),
      element("p", {}, element("span", { className: "cut" }, predicted), element("span", {}, value)),
      object.label !== null && element("span", { className: "badge label" }, dot(colourOf(object.label)), object.label),
      object.mark !== null && element("span", { className: `badge mark ${object.mark && "yes"}` }, object.mark ? "★" : "✕"),
    ].filter(Boolean),
  );
}

function more() {
  if (list.objects.length === list.total) return;
  return (loading ??= get(`views/${list.view}`, { start: list.objects.length })
    .then((page) => page.view === list.view && append(page.objects))
    .finally(() => (loading = null)));
}

const watcher = new IntersectionObserver(([end]) => end.isIntersecting && more(), { root: $("#gallery"), rootMargin: "600px" });

// Take in changed values of objects, which need not be in the list.
export function update(objects) {
  const news = new Map(objects.map((object) => [object.id, object]));
  list.objects.forEach((object, place) => news.has(object.id) && Object.assign(object, news.get(object.id)) && caption(place));
}

export async function reread() {
  const start = Math.max(cursor - 500, 0);
  if (list.total) update((await get(`views/${list.view}`, { start, count: Math.min(list.objects.length - start, 1000) })).objects);
}

export const selection = () => list.objects.slice(Math.min(anchor, cursor), Math.max(anchor, cursor) + 1);

function highlight() {
  const [first, last] = list.everything ? [0, list.total - 1] : [Math.min(anchor, cursor), Math.max(anchor, cursor)];
  [...tiles.children].forEach((tile, place) => {
    tile.classList.toggle("current", place === cursor);
    tile.ariaSelected = last > first && first <= place && place <= last;
  });
  $("#selected").textContent = last > first ? `${count(last - first + 1)} selected` : "";
}

export function moveTo(place, extend = false) {
  cursor = Math.max(Math.min(place, list.objects.length - 1), 0);
  [anchor, list.everything] = [extend ? anchor : cursor, false];
  highlight();
  tiles.children[cursor]?.scrollIntoView({ block: "nearest" });
  if (cursor > list.objects.length - 30) more();
  tell("focus", list.objects[cursor]?.id ?? null);
}

export function move(across, down, extend) {
  const columns = getComputedStyle(tiles).gridTemplateColumns.split(" ").length;
  moveTo(cursor + across + down * columns, extend);
}

export async function advance() {
  const [next, view] = [Math.max(anchor, cursor) + 1, list.view];
  if (next === list.objects.length && next < list.total) {
    wait(true);
    await more().finally(() => view === list.view && wait(false));
  }
  if (view === list.view) moveTo(next);
}

// An object from elsewhere is about to be labelled, so nothing in the list should look selected.
on("focus", (id) => {
  if (id === list.objects[cursor]?.id) return;
  [anchor, list.everything] = [cursor, false];
  highlight();
});

export function selectEverything() {
  list.everything = true;
  highlight();
}
