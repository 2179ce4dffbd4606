// Giving labels and marks, undoing them, and learning from them.

import { addClass, classes, colourOf } from "./classes.js";
import { restart } from "./controls.js";
import { $, count, dot, element, say } from "./dom.js";
import { advance, list, moveTo, selection, update } from "./gallery.js";
import { focus, redraw } from "./panel.js";
import { Refusal, on, post, refresh, run, state, tell } from "./server.js";

const history = [];
let [saving, unsaved, drawn] = [Promise.resolve(), 0, ""];

// Edits are sent in the order of their keys, however fast those come.
function inTurn(work) {
  unsaved++;
  const failed = (error) => (error instanceof Refusal ? say(error.message, true) : reportError(error));
  saving = saving.then(work).catch(failed).finally(() => unsaved--);
}

addEventListener("beforeunload", (event) => unsaved && event.preventDefault());

async function save(column, edit) {
  const { changes } = await post(`edits/${column}`, edit).catch((error) => {
    throw new Refusal(`Not saved. ${error.message}`);
  });
  update(changes.map(({ id, value }) => ({ id, [column]: value })));
  if (changes.some(({ id }) => id === focus)) redraw();
  if (unsaved === 1) refresh();
  return changes;
}

export function give(column, value) {
  if (focus === null) return;
  if (list.waiting) return say("That key was not taken: the list is still loading.", true);
  const { view, asked, everything } = list;
  const isListed = selection().some(({ id }) => id === focus);
  const ids = isListed ? selection().map(({ id }) => id) : [focus];
  const edit = everything && isListed ? { view, value } : { asked, changes: ids.map((id) => ({ id, value })) };
  if (isListed) advance();
  return inTurn(async () => {
    const changes = await save(column, edit);
    if (changes.length) history.push({ column, changes });
    if (changes.length > 1) say(`Changed ${count(changes.length)} objects. Z undoes it.`);
  });
}

export const giveClass = (number) => number < classes.length && give("label", classes[number]);

export const undo = () =>
  inTurn(async () => {
    if (!history.length) return say("There is nothing to undo.");
    const { column, changes } = history.at(-1);
    const reversed = changes.map(({ id, value, before }) => ({ id, value: before, expected: value }));
    const kept = changes.length - (await save(column, { changes: reversed, undo: true })).length;
    history.pop();
    if (kept) say(`${count(kept)} had been changed again elsewhere, and stay as they are.`);
    const place = list.objects.findIndex(({ id }) => changes.length === 1 && id === changes[0].id);
    if (place >= 0) moveTo(place);
  });

async function learn(task, controls) {
  await saving;
  const message = await run(task);
  await tell("scores");
  await restart(controls);
  say(message);
}

export const rerank = () => learn("rerank", { sort: "interest", mark: "null" });
export const refit = () => learn("refit", { sort: "confidence", direction: "up", label: "null" });

on("state", () => {
  const counts = new Map(state.labels);
  const buttons = classes.map((name, number) => {
    const key = number < 10 && [element("kbd", {}, (number + 1) % 10), " "];
    const text = element("span", { className: "cut" }, name);
    const tally = element("small", {}, count(counts.get(name) ?? 0));
    return element("button", { title: name, onclick: () => giveClass(number) }, key, dot(colourOf(name)), text, " ", tally);
  });
  // A button that is replaced under the mouse would lose its click.
  if (drawn !== (drawn = JSON.stringify([classes, state.labels]))) $("#classes").replaceChildren(...buttons);
  $("#new-class input").placeholder = classes.length ? "+ New class" : "+ First class";
  $("#yes span").textContent = state.question;
  $("#yes small").textContent = count(state.marks.yes);
  $("#no small").textContent = count(state.marks.no);
  $("#undo").disabled = !history.length;
});

$("#new-class").onsubmit = (event) => {
  event.preventDefault();
  const name = $("#new-class input").value.trim().replace(/\s+/g, " ");
  $("#new-class").reset();
  $("#new-class input").blur();
  if (!name) return;
  addClass(name);
  const number = classes.indexOf(name) + 1;
  say(`${number <= 10 ? `Press ${number % 10}` : "Click its button"} to label an object as ${name}.`);
  tell("state");
};
$("#yes").onclick = () => give("mark", true);
$("#no").onclick = () => give("mark", false);
$("#undo").onclick = undo;
$("#rerank").onclick = rerank;
$("#refit").onclick = refit;
