// The tiles of the current list, the cursor among them, and the selection.

import { colourOf } from "./classes.js";
import { $, count, dot, element, percent, short } from "./dom.js";
import { address, get, post, tell } from "./server.js";

export const list = { view: null, total: 0, objects: [], sort: null, everything: false };
const tiles = $("#tiles");
let [cursor, anchor, asked, loading] = [0, 0, 0, null];

export async function show(query) {
  const mine = ++asked;
  const page = await post("views", query);
  if (mine !== asked) return;
  Object.assign(list, { view: page.view, total: page.total, objects: [], sort: query.sort });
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
    tiles.append(element("div", { className: "tile", role: "option", title: object.id, onclick }, picture));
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
  while (tile.children.length > 1) tile.lastChild.remove();
  tile.append(
    ...[
      element("p", {}, object.id),
      element("p", {}, element("span", { className: "cut" }, predicted), element("span", {}, value)),
      object.label !== null && element("span", { className: "badge label cut" }, dot(colourOf(object.label)), object.label),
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

export const advance = () => moveTo(Math.max(anchor, cursor) + 1);

export function selectEverything() {
  list.everything = true;
  highlight();
}
