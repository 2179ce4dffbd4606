// The menus that sort and filter the list, and its download. They show what is applied, and nothing else.

import { classNames } from "../core/classes.js";
import { unitOf } from "../core/columns.js";
import { $, element, plural, setOptions } from "../core/dom.js";
import { on } from "../core/events.js";
import { closeNotice, showNotice } from "../core/notices.js";
import { UserError, request, state } from "../core/server.js";
import { allSent } from "../editing/outbox.js";
import { list } from "./gallery.js";
import { FILTERS, TASK_BY_COLUMN, changeList, shown } from "./navigation.js";

const UNCERTAINTY_KINDS = ["model", "data", "modality", "boundary"];
// These columns come first in the Sort menu.
const FIRST_SORTS = [
  ...["label_next", "confidence", "novelty", "interest", "label_doubt", "error_risk"],
  ...UNCERTAINTY_KINDS.map((kind) => `u_${kind}`),
];
const LOW_FIRST = ["label_next", "confidence"];
// Each of these settings has a control with the same id.
const CONTROLS = ["sort", "direction", "low", "high", ...FILTERS, "where"];
const REVOKE_MS = 60000;

// A filter's value is held as JSON, so that null and true differ from classes with those names.
const filterOption = (value, text = value) => [JSON.stringify(value), text];

// Give a menu its options, and also the one that is applied if that has since gone.
function fillMenu(name, options) {
  const applied = shown.settings[name];
  const isMissing = applied && !options.some(([value]) => value === applied);
  setOptions($(`#${name}`), isMissing ? [...options, [applied, applied]] : options);
}

function fillMenus() {
  const sortable = new Set([...state.numbers, ...Object.keys(TASK_BY_COLUMN)]);
  const sorts = [...new Set([...FIRST_SORTS, ...state.scores, ...state.numbers])].filter((name) => sortable.has(name));
  fillMenu("sort", [["", shown.scope ? "as found" : "shuffled"], ...sorts.map((name) => [name, name])]);

  const noneYet = filterOption(null, "none yet");
  const choices = {
    label: [noneYet, ...classNames().map((name) => filterOption(name))],
    prediction: state.classes.map((name) => filterOption(name)),
    dominant: UNCERTAINTY_KINDS.filter((kind) => sortable.has(`u_${kind}`)).map((kind) => filterOption(kind)),
    mark: [noneYet, filterOption(true, "yes"), filterOption(false, "no")],
    cluster: Array.from({ length: state.clusters }, (_, place) => filterOption(place + 1)),
  };
  for (const name of FILTERS) {
    fillMenu(name, [["", "any"], ...choices[name]]);
    $(`#${name}`).parentElement.hidden = $(`#${name}`).length === 1;
  }
  $("#mistakes").parentElement.hidden = !state.classes.length && !shown.settings.mistakes;
}

// Set the controls to the list that is shown. A condition that was refused stays, marked, for the user to mend.
function showApplied() {
  const { settings } = shown;
  fillMenus();
  for (const name of CONTROLS) {
    if (!$(`#${name}`).ariaInvalid) $(`#${name}`).value = settings[name] ?? "";
  }
  $("#mistakes").checked = Boolean(settings.mistakes);
  $("#range").hidden = !settings.sort;
  $("#unit").textContent = settings.sort ? unitOf(settings.sort) : "";
  $("#download").options[0].text = `Download ${plural(list.total, "row")}`;
}

function setRefusedSql(message) {
  $("#where").ariaInvalid = message ? "true" : null;
  $("#not-applied").hidden = !message;
  if (message) showNotice("sql", `The SQL filter is not applied. ${message}`, { isError: true });
  else closeNotice("sql");
}

// A control gives up the focus once it has been used, so that the keyboard shortcuts work again.
$("#controls").onchange = async ({ target }) => {
  if (target.matches("select, [type=checkbox]")) target.blur();
  if (target.id === "where") setRefusedSql(null);
  const changes = Object.fromEntries(CONTROLS.map((name) => [name, $(`#${name}`).value]));
  changes.mistakes = $("#mistakes").checked ? "1" : null;
  if ($("#where").ariaInvalid) changes.where = shown.settings.where;
  if (target.id === "sort") {
    Object.assign(changes, { low: null, high: null, direction: LOW_FIRST.includes(target.value) ? "up" : null });
  }
  try {
    await changeList(changes);
  } catch (error) {
    const isAboutSql = error instanceof UserError && (changes.where ?? "") !== (shown.settings.where ?? "");
    if (isAboutSql) setRefusedSql(error.message);
    showApplied();
    if (!isAboutSql) throw error;
  }
};
$("#controls").onsubmit = (event) => {
  event.preventDefault();
  document.activeElement.blur();
};

// The file is fetched here and not by a link, because a link's failure would go unseen.
async function download(format) {
  await allSent();
  const response = await request(`views/${list.view}/catalogue`, { format });
  const href = URL.createObjectURL(await response.blob());
  element("a", { href, download: `selection.${format}` }).click();
  setTimeout(() => URL.revokeObjectURL(href), REVOKE_MS);
}

$("#download").onchange = async ({ target }) => {
  const format = target.value;
  Object.assign(target, { value: "", disabled: true });
  closeNotice("download");
  await download(format).catch((error) => showNotice("download", `Not downloaded. ${error.message}`, { isError: true }));
  target.disabled = false;
};

on("state", fillMenus);
on("list", () => {
  setRefusedSql(null);
  showApplied();
});
