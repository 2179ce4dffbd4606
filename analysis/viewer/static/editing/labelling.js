// Giving labels and marks, undoing and redoing them, and saying what has become of them.

import { $, formatCount, plural } from "../core/dom.js";
import { showNotice, showToast } from "../core/notices.js";
import { refreshState, state } from "../core/server.js";
import { advance, bringIntoFocus, list, targets } from "../list/gallery.js";
import { shown } from "../list/navigation.js";
import { listObjects } from "../list/searches.js";
import { valueOf } from "./annotations.js";
import { hasUnsaved, openOutbox, submit, submitReverse } from "./outbox.js";

// The edits that Undo takes back, and the undos that Redo takes back, the latest last.
const undoable = [];
const redoable = [];
// The conflicts that the user has not dealt with, by column and then by id.
const conflicts = { label: new Map(), mark: new Map() };
let refusedEdits = 0;

// Set the "label" or "mark" of the selection, or of the object in focus, and move on.
export function annotate(column, value) {
  if (list.isWaiting) return showToast("That was not taken: the list is still loading.", true);
  if (list.isAllSelected) {
    record(wholeListEdit(column, value));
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

// Return the edit of every object in the list. It replaces other values only if the list is filtered by that value,
// or if it removes them. Otherwise those objects are conflicts, which the user can overwrite knowingly.
function wholeListEdit(column, value) {
  const replace = value === null || Boolean(shown.settings[column]);
  if (!list.asMade) return { column, wholeList: { view: list.view, value, replace } };
  const changeOf = ([id, label, mark]) => ({ id, value, asked: list.asked, expected: replace ? { label, mark }[column] : null });
  return { column, changes: list.asMade.map(changeOf) };
}

// Give the label of the class in a place of the store's list, counted from 0.
export function labelWithKey(place) {
  if (state.keys[place] != null) return annotate("label", state.keys[place]);
  showToast("No class has that key, so nothing was changed.", true);
}

function record(edit) {
  undoable.push(submit(edit));
  redoable.length = 0;
  showHistory();
}

export const undo = () => takeBack(undoable, redoable, "undo", "Undone");
export const redo = () => takeBack(redoable, undoable, "redo", "Redone");

// Reverse the last edit of the stack `from`, put that on the stack `to`, and show which objects it was.
function takeBack(from, to, verb, participle) {
  if (!from.length) return showToast(`There is nothing to ${verb}.`);
  const last = from.pop();
  if (last.made?.length === 0) {
    showHistory();
    if (last.changes.length === 1) bringIntoFocus(last.changes[0].id);
    return showToast(`That edit had changed nothing, so there was nothing to ${verb}.`);
  }
  const edit = submitReverse(last);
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

function valueText(column, value) {
  if (value === null) return `no ${column}`;
  return column === "label" ? `the label ${value}` : `the mark ${value ? "yes" : "no"}`;
}

function showHistory() {
  $("#undo").disabled = !undoable.length;
  $("#redo").disabled = !redoable.length;
}

function saved(edit, reply) {
  if (reply.changes.length > 1 && !edit.reverses) {
    const replaced = reply.changes.filter(({ before }) => before !== null).length;
    const ofWhich = replaced ? `, of which ${formatCount(replaced)} had another ${edit.column}` : "";
    showToast(`Changed ${formatCount(reply.changes.length)} objects${ofWhich}. Z undoes it.`);
  }
  if (reply.conflicts.length) showConflicts(edit.column, reply.conflicts);
  if (!hasUnsaved()) refreshState(); // Only the last of a run of edits updates the counts.
}

function refused(error) {
  refusedEdits = $("#notice-refused") ? refusedEdits + 1 : 1;
  const text = `Not saved: ${plural(refusedEdits, "edit")}, which you will have to make again. ${error.message}`;
  showNotice("refused", text, { isError: true });
}

// Add to the notice of the objects that were left alone, because they did not have the expected value.
function showConflicts(column, newConflicts) {
  const topic = `${column}-conflict`;
  if (!$(`#notice-${topic}`)) conflicts[column].clear();
  for (const conflict of newConflicts) conflicts[column].set(conflict.id, conflict);
  const all = [...conflicts[column].values()];
  const [first] = all;
  const text =
    `Conflict: ${plural(all.length, "object")} left alone, so as not to lose another ${column}. ` +
    `${first.id} has ${valueText(column, first.found)}, where you gave ${valueText(column, first.value)}.`;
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
