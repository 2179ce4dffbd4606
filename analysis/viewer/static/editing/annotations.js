// The label and the mark of each object that the page has met: as saved, and with any unsaved edits on top.

import { emit } from "../core/events.js";

const COLUMNS = ["label", "mark"];

const saved = new Map(); // Each { value, savedAt }, by `keyOf`.
let unsaved = new Map();
// How many edits have been saved. It tells a reply that was asked for before an edit from one after it.
let saves = 0;

const keyOf = (column, id) => `${column} ${id}`;

// Return an object's label or mark as the page shows it. That is null if it has none, and undefined if unknown.
export function valueOf(column, id) {
  const key = keyOf(column, id);
  return unsaved.has(key) ? unsaved.get(key) : saved.get(key)?.value;
}

export const isUnsaved = (id) => COLUMNS.some((column) => unsaved.has(keyOf(column, id)));

// Resolve to the reply of a `request` that has just been sent, and note the labels and marks in it.
// `objectsOf` finds the objects in the reply.
export async function noting(request, objectsOf = (reply) => reply.objects) {
  const askedAt = saves;
  const reply = await request;
  for (const object of objectsOf(reply)) {
    for (const column of COLUMNS) {
      const key = keyOf(column, object.id);
      const isOutdated = saved.get(key)?.savedAt > askedAt;
      if (column in object && !isOutdated) saved.set(key, { value: object[column], savedAt: askedAt });
    }
  }
  return reply;
}

// Note the { id, value } of some objects, as the reply to an edit gives them.
export function noteSaved(column, objects) {
  saves++;
  for (const { id, value } of objects) saved.set(keyOf(column, id), { value, savedAt: saves });
}

// Lay these edits, oldest first, over the saved values.
export function showUnsaved(edits) {
  unsaved = new Map(edits.flatMap(({ column, changes }) => changes.map(({ id, value }) => [keyOf(column, id), value])));
  return emit("annotations");
}
