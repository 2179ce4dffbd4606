// Giving labels and marks, undoing and redoing them, and saying what has become of them.

import { $, formatCount, plural } from "../core/dom.js";
import { showNotice, showToast } from "../core/notices.js";
import { refreshState, state } from "../core/server.js";
import { advance, bringIntoFocus, list, targets } from "../list/gallery.js";
import { listObjects } from "../list/searches.js";
import { valueOf } from "./annotations.js";
import { hasUnsaved, openOutbox, submit, submitReverse } from "./outbox.js";

// The edits that Undo takes back, and the undos that Redo takes back, the latest last.
let undoable = [];
let redoable = [];
// The conflicts that the user has not dealt with, by column and then by id.
const conflicts = { label: new Map(), mark: new Map() };
let refusedEdits = 0;

// Set the "label" or "mark" of the selection, or of the object in focus, and move on.
export function annotate(column, value) {
  if (list.isWaiting) return showToast("That was not taken: the list is still loading.", true);
  if (list.isAllSelected) {
    record({ column, wholeList: { view: list.view, value } });
    return advance();
  }
  const changes = targets().map(({ id, asked }) => ({ id, value, asked, expected: valueOf(column, id) }));
  if (!changes.length) return showToast("No object is in focus, so nothing was changed.", true);
  if (changes.some(({ expected }) => expected === undefined)) {
    return showToast("That was not taken: the object is still loading.", true);
  }
  record({ column, changes });
  return advance();
}

// Give the label of the class in a place of the store's list, counted from 0.
export function labelWithKey(place) {
  if (state.keys[place] != null) return annotate("label", state.keys[place]);
  showToast("No class has that key, so nothing was changed.", true);
}

function record(edit) {
  undoable.push(submit(edit));
  redoable = [];
  showHistory();
}

export const undo = () => takeBack(undoable, redoable, "undo", "Undone");
export const redo = () => takeBack(redoable, undoable, "redo", "Redone");

// Reverse the last edit of the stack `from`, put that on the stack `to`, and show which objects it was.
function takeBack(from, to, verb, participle) {
  if (!from.length) return showToast(`There is nothing to ${verb}.`);
  const edit = submitReverse(from.pop());
  to.push(edit);
  showHistory();
  if (edit.changes.length === 1) {
    const [{ id, value }] = edit.changes;
    showToast(`${participle}: ${id} now has ${valueText(edit.column, value)}.`);
    bringIntoFocus(id);
  } else {
    const objects = edit.changes.length ? plural(edit.changes.length, "object") : "the whole list";
    showToast(`${participle}: the ${edit.column}s of ${objects}.`);
  }
}

// Let Undo and Redo follow a class to its new name.
export function renameInHistory(oldName, newName) {
  for (const change of [...undoable, ...redoable].flatMap((edit) => edit.made ?? [])) {
    if (change.value === oldName) change.value = newName;
    if (change.before === oldName) change.before = newName;
  }
}

function valueText(column, value) {
  if (value === null) return `no ${column}`;
  return column === "label" ? `the label ${value}` : `the mark ${value ? "yes" : "no"}`;
}

function showHistory() {
  $("#undo").disabled = !undoable.length;
  $("#redo").disabled = !redoable.length;
}

// An edit that changed nothing leaves nothing to take back.
function forgetIfIdle(edit) {
  if (edit.made.length) return;
  undoable = undoable.filter((other) => other !== edit);
  redoable = redoable.filter((other) => other !== edit);
  showHistory();
}

function saved(edit, reply) {
  forgetIfIdle(edit);
  if (reply.changes.length > 1 && !edit.reverses) {
    showToast(`Changed ${formatCount(reply.changes.length)} objects. Z undoes it.`);
  }
  if (reply.conflicts.length) showConflicts(edit.column, reply.conflicts);
  if (!hasUnsaved()) refreshState(); // Only the last of a run of edits updates the counts.
}

function refused(edit, error) {
  forgetIfIdle(edit);
  refusedEdits = $("#notice-refused") ? refusedEdits + 1 : 1;
  showNotice("refused", `Not saved: ${plural(refusedEdits, "edit")}. ${error.message}`, { isError: true });
}

// Add to the notice of the objects that were left alone, because they did not have the expected value.
function showConflicts(column, newConflicts) {
  const topic = `${column}-conflict`;
  if (!$(`#notice-${topic}`)) conflicts[column].clear();
  for (const conflict of newConflicts) conflicts[column].set(conflict.id, conflict);
  const all = [...conflicts[column].values()];
  const [first] = all;
  const text =
    `Conflict: ${plural(all.length, "object")} had been changed meanwhile, and ${all.length === 1 ? "is" : "are"} ` +
    `left alone. ${first.id} has ${valueText(column, first.found)}, where you gave ${valueText(column, first.value)}.`;
  const changes = all.map(({ id, value, asked, found }) => ({ id, value, asked, expected: found }));
  const actions = {
    "List them": async () => {
      showConflicts(column, all);
      await listObjects(all.map(({ id }) => id), "Conflicts");
    },
    Overwrite: () => record({ column, changes }),
  };
  showNotice(topic, text, { isError: true, actions });
}

showHistory();
openOutbox({ saved, refused });
