// The buttons of the classes and the marks, and adding, renaming and removing a class.

import { classNames, colourOf, keyOf } from "../core/classes.js";
import { $, button, dot, element, formatCount } from "../core/dom.js";
import { on } from "../core/events.js";
import { showToast } from "../core/notices.js";
import { post, refreshState, state } from "../core/server.js";
import { annotate } from "./labelling.js";
import { allSent } from "./outbox.js";

// The places of the classes that the buttons show, as JSON.
let placesShown = "";

const countOf = (name) => new Map(state.labels).get(name) ?? 0;
const keyCap = (name) => keyOf(name) && element("kbd", {}, keyOf(name));

function classButton(name) {
  const parts = [keyCap(name), " ", dot(colourOf(name)), element("span", { className: "cut" }, name), " "];
  return button([...parts, element("small")], () => annotate("label", name), { title: name });
}

on("state", () => {
  // The buttons are replaced only if the classes change: one that is replaced under the mouse loses its click.
  if (JSON.stringify(state.keys) !== placesShown) {
    placesShown = JSON.stringify(state.keys);
    $("#classes").replaceChildren(...classNames().map(classButton));
  }
  classNames().forEach((name, index) => {
    $("#classes").children[index].lastChild.textContent = formatCount(countOf(name));
  });
  $("#edit-classes").hidden = !classNames().length;
  $("#yes span").textContent = state.question;
  $("#yes small").textContent = formatCount(state.marks.yes);
  $("#no small").textContent = formatCount(state.marks.no);
});

// Ask the server to change the classes, once all edits are saved. Resolve to its spelling of any new name.
async function changeClasses(change) {
  await allSent();
  const { name } = await post("classes", change);
  await refreshState();
  return name;
}

$("#new-class").onsubmit = async (event) => {
  event.preventDefault();
  const input = $("#new-class input");
  const typed = input.value;
  if (!typed.trim()) return input.focus();
  input.value = "";
  document.activeElement.blur();
  const known = classNames();
  const name = await changeClasses({ new: typed });
  const how = keyOf(name) ? `Press ${keyOf(name)}` : "Click its button";
  showToast(`${known.includes(name) ? "That class is there already. " : ""}${how} to label an object as ${name}.`);
};

// Return the row of the dialog in which a class is renamed or removed.
function classRow(name) {
  const input = element("input", { value: name, ariaLabel: `The name of ${name}`, maxLength: 200, required: true });
  const rename = element("button", { disabled: Boolean(state.grader) }, "Rename");
  const remove = button("Remove", () => changeInDialog({ old: name }), {
    disabled: countOf(name) > 0,
    title: "Only a class without objects can be removed",
  });
  const onsubmit = (event) => {
    event.preventDefault();
    return changeInDialog({ old: name, new: input.value });
  };
  const tally = element("small", {}, formatCount(countOf(name)));
  return element("form", { onsubmit }, element("span", {}, keyCap(name)), dot(colourOf(name)), input, tally, rename, remove);
}

async function changeInDialog(change) {
  try {
    await changeClasses(change);
    fillDialog();
  } catch (error) {
    $("#class-problem").textContent = error.message;
  }
}

function fillDialog() {
  $("#class-rows").replaceChildren(...classNames().map(classRow));
  $("#class-problem").textContent = "";
}

export function editClasses() {
  fillDialog();
  $("#class-dialog").showModal();
}
