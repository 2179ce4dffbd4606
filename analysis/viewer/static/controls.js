// The menus that sort and filter the list, and the searches that narrow it.

import { classes } from "./classes.js";
import { $, offer, say } from "./dom.js";
import { list, show, wait } from "./gallery.js";
import { Refusal, address, get, on, run, state, upload } from "./server.js";

const FILTERS = ["label", "prediction", "dominant", "mark"];
const FIRST = ["confidence", "novelty", "interest", "error_risk", "u_model", "u_data", "u_modality", "u_boundary"];
const KINDS = ["model", "data", "modality", "boundary"];
const TASKS = { novelty: "novelty", interest: "rerank" };
let scope = null;

const choice = (value, text = value) => [JSON.stringify(value), text];

on("state", () => {
  const known = new Set([...state.numbers, ...Object.keys(TASKS)]);
  const sorts = [...new Set([...FIRST, ...state.scores, ...state.numbers])].filter((name) => known.has(name));
  offer($("#sort"), [["", scope ? "as found" : "shuffled"], ...sorts.map((name) => [name, name])]);
  const any = ["", "any"];
  offer($("#label"), [any, choice(null, "none yet"), ...classes.map((name) => choice(name))]);
  offer($("#prediction"), [any, ...state.classes.map((name) => choice(name))]);
  offer($("#dominant"), [any, ...KINDS.filter((kind) => known.has(`u_${kind}`)).map((kind) => choice(kind))]);
  offer($("#mark"), [any, choice(null, "none yet"), choice(true, "yes"), choice(false, "no")]);
  for (const name of FILTERS) $(`#${name}`).parentElement.hidden = $(`#${name}`).length === 1;
  $("#range").hidden = !$("#sort").value;
});

export async function apply() {
  const sort = $("#sort").value || null;
  $("#range").hidden = !sort;
  $("#sort").options[0].text = scope ? "as found" : "shuffled";
  Object.assign($("#scope"), { hidden: !scope, textContent: scope?.title ?? "" });
  if (TASKS[sort] && !state.numbers.includes(sort)) {
    wait(true);
    await run(TASKS[sort]).finally(() => wait(false));
  }
  const bound = (name) => (sort && $(name).value !== "" ? +$(name).value : null);
  const chosen = FILTERS.map((name) => [name, $(`#${name}`).value]).filter(([, value]) => value);
  await show({
    sort,
    descending: $("#direction").value === "down",
    low: bound("#low"),
    high: bound("#high"),
    equal: Object.fromEntries(chosen.map(([name, value]) => [name, JSON.parse(value)])),
    where: $("#where").value,
    ids: scope?.ids,
  });
}

// Start from no filter, with these values in some controls, among the objects of a `search` or all.
export function restart(values = {}, search = null) {
  $("#controls").reset();
  for (const [name, value] of Object.entries(values)) $(`#${name}`).value = value;
  return narrow(search);
}

export function narrow(search) {
  scope = search;
  return apply();
}

export const leaveSearch = () => scope && narrow(null);
export const search = async (text) => restart({}, await get("search", { text }));

async function searchByImage(file) {
  const most = +document.body.dataset.mostBytes;
  if (file.size > most) throw new Refusal(`An upload may have ${most / 1e6} MB at most. Cut the object out first.`);
  $("#busy").textContent = "Embedding the image…";
  const found = await upload("search", { name: file.name }, file).finally(() => ($("#busy").textContent = ""));
  await restart({}, found);
  if (found.warning) say(found.warning, true);
}

$("#controls").onchange = ({ target }) => {
  if (target.id === "sort") {
    $("#low").value = $("#high").value = "";
    $("#direction").value = target.value === "confidence" ? "up" : "down";
  }
  if (target.tagName === "SELECT") target.blur();
  return apply();
};
$("#controls").onsubmit = (event) => {
  event.preventDefault();
  document.activeElement.blur();
};
$("#search").onsubmit = (event) => {
  event.preventDefault();
  $("#text").blur();
  return $("#text").value.trim() ? search($("#text").value) : leaveSearch();
};
$("#scope").onclick = leaveSearch;
$("#upload").onclick = () => $("#file").click();
$("#file").onchange = ({ target }) => searchByImage(target.files[0]).finally(() => (target.value = ""));
$("#download").onchange = ({ target }) => {
  const href = address(`views/${list.view}/catalogue`, { format: target.value });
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
