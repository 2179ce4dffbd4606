// The menus that sort and filter the list, and the searches that narrow it.

import { classes } from "./classes.js";
import { $, setOptions, showToast } from "./dom.js";
import { list, setWaiting, showList } from "./gallery.js";
import { UserError, apiUrl, get, on, runTask, state, upload } from "./server.js";

// Each of these columns has a menu with the same id.
const FILTERS = ["label", "prediction", "dominant", "mark"];
const UNCERTAINTY_KINDS = ["model", "data", "modality", "boundary"];
// These columns come first in the Sort menu.
const FIRST_SORTS = [
  ...["confidence", "novelty", "interest", "label_doubt", "error_risk"],
  ...UNCERTAINTY_KINDS.map((kind) => `u_${kind}`),
];
// These columns are computed by a task when they are first sorted by.
const TASK_BY_COLUMN = { novelty: "novelty", interest: "rerank", label_doubt: "audit" };

// The { ids, title } of the search or lasso that the list is limited to, or null for all objects.
let scope = null;

// A filter's value is held as JSON, so that null and true differ from classes with those names.
const filterOption = (value, text = value) => [JSON.stringify(value), text];
const unsortedText = () => (scope ? "as found" : "shuffled");

on("state", () => {
  const sortable = new Set([...state.numbers, ...Object.keys(TASK_BY_COLUMN)]);
  const sorts = [...new Set([...FIRST_SORTS, ...state.scores, ...state.numbers])].filter((name) => sortable.has(name));
  setOptions($("#sort"), [["", unsortedText()], ...sorts.map((name) => [name, name])]);

  const any = ["", "any"];
  const noneYet = filterOption(null, "none yet");
  const kinds = UNCERTAINTY_KINDS.filter((kind) => sortable.has(`u_${kind}`));
  setOptions($("#label"), [any, noneYet, ...classes.map((name) => filterOption(name))]);
  setOptions($("#prediction"), [any, ...state.classes.map((name) => filterOption(name))]);
  setOptions($("#dominant"), [any, ...kinds.map((kind) => filterOption(kind))]);
  setOptions($("#mark"), [any, noneYet, filterOption(true, "yes"), filterOption(false, "no")]);
  for (const name of FILTERS) {
    const menu = $(`#${name}`);
    menu.parentElement.hidden = menu.length === 1; // It offers nothing but "any".
  }
  $("#range").hidden = !$("#sort").value;
});

// Show the list that the controls describe, after computing its sort column if need be.
export async function applyControls() {
  const sort = $("#sort").value || null;
  $("#range").hidden = !sort;
  $("#sort").options[0].text = unsortedText();
  Object.assign($("#scope"), { hidden: !scope, textContent: scope?.title ?? "" });
  if (TASK_BY_COLUMN[sort] && !state.numbers.includes(sort)) {
    setWaiting(true);
    await runTask(TASK_BY_COLUMN[sort]).finally(() => setWaiting(false));
  }
  const bound = (input) => (sort && input.value !== "" ? Number(input.value) : null);
  const equal = {};
  for (const name of FILTERS) {
    const { value } = $(`#${name}`);
    if (value) equal[name] = JSON.parse(value);
  }
  await showList({
    sort,
    descending: $("#direction").value === "down",
    low: bound($("#low")) ?? (sort === "label_doubt" ? 0 : null), // Only a label can be in doubt.
    high: bound($("#high")),
    equal,
    where: $("#where").value,
    ids: scope?.ids,
  });
}

// Clear the controls, set those in `values` by id, and list the objects of `newScope`, or else all objects.
export function resetControls(values = {}, newScope = null) {
  $("#controls").reset();
  for (const [name, value] of Object.entries(values)) $(`#${name}`).value = value;
  return setScope(newScope);
}

export function setScope(newScope) {
  scope = newScope;
  return applyControls();
}

export function leaveSearch() {
  if (scope) return setScope(null);
}

export async function searchByText(text) {
  return resetControls({}, await get("search", { text }));
}

async function searchByImage(file) {
  const mostBytes = Number(document.body.dataset.mostBytes);
  if (file.size > mostBytes) {
    throw new UserError(`An upload may have ${mostBytes / 1e6} MB at most. Cut the object out first.`);
  }
  $("#busy").textContent = "Embedding the image…";
  const result = await upload("search", { name: file.name }, file).finally(() => ($("#busy").textContent = ""));
  await resetControls({}, result);
  if (result.warning) showToast(result.warning, true);
}

// A control gives up the focus once it has been used, so that the keyboard shortcuts work again.
$("#controls").onchange = ({ target }) => {
  if (target.id === "sort") {
    $("#low").value = "";
    $("#high").value = "";
    $("#direction").value = target.value === "confidence" ? "up" : "down";
  }
  if (target.tagName === "SELECT") target.blur();
  return applyControls();
};
$("#controls").onsubmit = (event) => {
  event.preventDefault();
  document.activeElement.blur();
};
$("#search").onsubmit = (event) => {
  event.preventDefault();
  $("#text").blur();
  return $("#text").value.trim() ? searchByText($("#text").value) : leaveSearch();
};
$("#scope").onclick = leaveSearch;
$("#upload").onclick = () => $("#file").click();
$("#file").onchange = ({ target }) => searchByImage(target.files[0]).finally(() => (target.value = ""));
$("#download").onchange = ({ target }) => {
  const href = apiUrl(`views/${list.view}/catalogue`, { format: target.value });
  Object.assign(document.createElement("a"), { href, download: "" }).click();
  target.value = "";
  target.blur();
};

for (const name of ["dragover", "dragleave", "drop"]) {
  addEventListener(name, (event) => {
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    document.body.classList.toggle("dropping", name === "dragover");
    if (name === "drop" && event.dataTransfer.files.length) searchByImage(event.dataTransfer.files[0]);
  });
}
