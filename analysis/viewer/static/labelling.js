// Giving labels and marks, undoing them, and learning from them.

import { addClass, classes, colourOf } from "./classes.js";
import { resetControls } from "./controls.js";
import { $, dot, element, formatCount, showToast } from "./dom.js";
import { advance, list, moveTo, selection, updateTiles } from "./gallery.js";
import { focusedId, redrawPanel } from "./panel.js";
import { UserError, emit, on, post, refreshState, runTask, state } from "./server.js";

// The keys 1 to 9 and 0 stand for the first ten classes.
const CLASSES_WITH_KEYS = 10;
const keyOfClass = (index) => (index + 1) % CLASSES_WITH_KEYS;

const undoStack = [];
let saveQueue = Promise.resolve();
let unsavedEdits = 0;
// The classes and counts that the buttons show, as JSON.
let buttonsShown = "";

// Edits are sent one at a time, in the order in which their keys were pressed, however fast that is.
function enqueue(work) {
  unsavedEdits++;
  const onError = (error) => (error instanceof UserError ? showToast(error.message, true) : reportError(error));
  saveQueue = saveQueue
    .then(work)
    .catch(onError)
    .finally(() => unsavedEdits--);
}

addEventListener("beforeunload", (event) => {
  if (unsavedEdits) event.preventDefault();
});

// Send an edit of the column "label" or "mark", show its effect, and resolve to the changes that were made.
async function save(column, edit) {
  const { changes } = await post(`edits/${column}`, edit).catch((error) => {
    throw new UserError(`Not saved. ${error.message}`);
  });
  updateTiles(changes.map(({ id, value }) => ({ id, [column]: value })));
  if (changes.some(({ id }) => id === focusedId)) redrawPanel();
  if (unsavedEdits === 1) refreshState(); // Only the last of a run of edits updates the counts.
  return changes;
}

// Set the "label" or "mark" of the selection, or of the object in focus if that is not in the selection.
export function annotate(column, value) {
  if (focusedId === null) return;
  if (list.waiting) return showToast("That key was not taken: the list is still loading.", true);
  const { view, asked, allSelected } = list;
  const selectedIds = selection().map(({ id }) => id);
  const focusIsSelected = selectedIds.includes(focusedId);
  const ids = focusIsSelected ? selectedIds : [focusedId];
  const edit = allSelected && focusIsSelected ? { view, value } : { asked, changes: ids.map((id) => ({ id, value })) };
  if (focusIsSelected) advance();
  enqueue(async () => {
    const changes = await save(column, edit);
    if (changes.length) undoStack.push({ column, changes });
    if (changes.length > 1) showToast(`Changed ${formatCount(changes.length)} objects. Z undoes it.`);
  });
}

export function labelAsClass(index) {
  if (index < classes.length) annotate("label", classes[index]);
}

export function undo() {
  enqueue(async () => {
    if (!undoStack.length) return showToast("There is nothing to undo.");
    const { column, changes } = undoStack.at(-1);
    const reversed = changes.map(({ id, value, before }) => ({ id, value: before, expected: value }));
    const undone = await save(column, { changes: reversed, undo: true });
    undoStack.pop();
    const skipped = changes.length - undone.length;
    if (skipped) showToast(`${formatCount(skipped)} had been changed again elsewhere, and stay as they are.`);
    if (changes.length === 1) {
      const index = list.objects.findIndex(({ id }) => id === changes[0].id);
      if (index >= 0) moveTo(index);
    }
  });
}

// Run a task once all edits are saved, and then list the objects with the controls set to `controlValues`.
async function learn(task, controlValues) {
  await saveQueue;
  const message = await runTask(task);
  await emit("scores");
  await resetControls(controlValues);
  showToast(message);
}

export const rerank = () => learn("rerank", { sort: "interest", mark: "null" });
export const refit = () => learn("refit", { sort: "confidence", direction: "up", label: "null" });

function classButton(name, index, count) {
  const key = index < CLASSES_WITH_KEYS && [element("kbd", {}, keyOfClass(index)), " "];
  const text = element("span", { className: "cut" }, name);
  const tally = element("small", {}, formatCount(count));
  const properties = { title: name, onclick: () => labelAsClass(index) };
  return element("button", properties, key, dot(colourOf(name)), text, " ", tally);
}

on("state", () => {
  // The buttons are replaced only if they have changed: one that is replaced under the mouse loses its click.
  const buttonsWanted = JSON.stringify([classes, state.labels]);
  if (buttonsWanted !== buttonsShown) {
    buttonsShown = buttonsWanted;
    const counts = new Map(state.labels);
    $("#classes").replaceChildren(...classes.map((name, index) => classButton(name, index, counts.get(name) ?? 0)));
  }
  $("#new-class input").placeholder = classes.length ? "+ New class" : "+ First class";
  $("#yes span").textContent = state.question;
  $("#yes small").textContent = formatCount(state.marks.yes);
  $("#no small").textContent = formatCount(state.marks.no);
  $("#undo").disabled = !undoStack.length;
});

$("#new-class").onsubmit = (event) => {
  event.preventDefault();
  const name = $("#new-class input").value.trim().replace(/\s+/g, " ");
  $("#new-class").reset();
  $("#new-class input").blur();
  if (!name) return;
  addClass(name);
  const index = classes.indexOf(name);
  const action = index < CLASSES_WITH_KEYS ? `Press ${keyOfClass(index)}` : "Click its button";
  showToast(`${action} to label an object as ${name}.`);
  emit("state");
};
$("#yes").onclick = () => annotate("mark", true);
$("#no").onclick = () => annotate("mark", false);
$("#undo").onclick = undo;
$("#rerank").onclick = rerank;
$("#refit").onclick = refit;
