// Going from one list to another. A list is described by settings, which are those of the address:
//   sort, direction, low, high   The order and its range, in the units shown.
//   label, prediction, dominant, mark, cluster   The value that each column must have, as JSON.
//   mistakes, where              Further filters.
//   search or selection          The text of a search, or the server's key for a lasso or an upload.
//   from                         The settings of the list before that search.
//   object, place, end           The cursor's object, its index, and whether it has passed the end.
//   aside                        An object in focus that is not the cursor's.

import { address, parseSettings, setAddress, settingsText } from "../core/address.js";
import { isPercent } from "../core/columns.js";
import { $, onClick } from "../core/dom.js";
import { emit, on } from "../core/events.js";
import { closeNotice, showNotice } from "../core/notices.js";
import { Unanswered, UserError, get, isRunning, post, runTask, state, waitForTask } from "../core/server.js";
import { noting } from "../editing/annotations.js";
import { focusOn, list, setWaiting, showList } from "./gallery.js";

export const FILTERS = ["label", "prediction", "dominant", "mark", "cluster"];

// These columns are computed by a task when they are first sorted by.
export const TASK_BY_COLUMN = {
  label_next: "propose",
  novelty: "novelty",
  interest: "rerank",
  label_doubt: "audit",
};

// These settings are about the page and not about its list, so a new list keeps them.
const PAGE_SETTINGS = ["map", "colour", "large"];

const FROM_THE_TOP = { object: null, place: null, end: null, aside: null };

// The settings of the list that is shown, and the { ids, title, distances, picture } of its search, if any.
export const shown = { settings: {}, scope: null };

let latestRequest = 0;

async function findScope({ search, selection }) {
  if (search === shown.settings.search && selection === shown.settings.selection) return shown.scope;
  if (search) return get("search", { text: search });
  return selection ? get(`selections/${encodeURIComponent(selection)}`) : null;
}

// Wait until the server has the computed columns that the settings use.
async function prepareColumns({ sort, prediction, dominant, mistakes, where }) {
  const task = TASK_BY_COLUMN[sort];
  if (task && !state.scores.includes(sort)) await runTask(task);
  const mayUseHead = prediction || dominant || mistakes || where || (sort && !state.numbers.includes(sort));
  if (mayUseHead && isRunning("head")) await waitForTask("head");
}

function queryOf(settings, scope) {
  const { sort = null } = settings;
  const bound = (text) => (sort && text ? Number(text) / (isPercent(sort) ? 100 : 1) : null);
  const filters = FILTERS.filter((name) => settings[name]);
  return {
    sort,
    descending: settings.direction !== "up",
    low: bound(settings.low) ?? (sort === "label_doubt" ? 0 : null), // Only a label can be in doubt.
    high: bound(settings.high),
    equal: Object.fromEntries(filters.map((name) => [columnOf(name), filterValue(settings[name])])),
    mistakes: Boolean(settings.mistakes),
    where: settings.where ?? "",
    ids: scope?.ids,
  };
}

const columnOf = (filter) => (filter === "cluster" ? state.cluster_column : filter);

function filterValue(json) {
  try {
    const value = JSON.parse(json);
    return typeof value === "number" ? `${value}` : value;
  } catch {
    return json; // Someone has typed a class into the address, without its quotes.
  }
}

// Show the list with these settings, unless a newer one is asked for meanwhile. If that fails, nothing changes.
async function navigate(wanted, isNewStep) {
  const settings = parseSettings(settingsText(wanted));
  const request = ++latestRequest;
  setWaiting(true);
  try {
    const scope = await findScope(settings);
    await prepareColumns(settings);
    const cursor = { place: settings.place ?? 0, ...(settings.object && { id: settings.object }) };
    const page = await noting(post("views", queryOf(settings, scope), cursor));
    if (request !== latestRequest) return;

    Object.assign(shown, { settings, scope });
    setAddress(settings, isNewStep);
    closeNotice("expired");
    showList(page, settings.sort ?? null, new Map(scope?.distances.map((distance, index) => [scope.ids[index], distance])));
    if (settings.end || settings.aside) focusOn(settings.aside ?? null, Boolean(settings.end));
  } catch (error) {
    if (request === latestRequest) throw error;
  } finally {
    if (request === latestRequest) setWaiting(false);
  }
  if (request === latestRequest) await emit("list");
}

const pageSettings = () => Object.fromEntries(PAGE_SETTINGS.map((name) => [name, address[name]]));

// Show a list that has nothing to do with the present one.
export const showNewList = (settings) => navigate({ ...pageSettings(), ...settings }, true);

// Show the present list from its top, with some settings changed.
export const changeList = (changes) => navigate({ ...address, ...FROM_THE_TOP, ...changes }, true);

// Ask the server for the present list again, and stay at the same object.
const reloadList = () => navigate(address, false);

// Return the `from` of a search that starts now. After several searches, it is the list before the first.
export const listBeforeSearch = () => (shown.scope ? address.from : settingsText(address));

export function leaveSearch() {
  if (shown.scope) return navigate({ ...parseSettings(address.from), ...pageSettings() }, true);
}

on("address", async () => {
  try {
    await navigate(address, false);
  } catch (error) {
    if (!(error instanceof UserError)) throw error;
    const instead = list.view ? "The list is as it was." : "All objects are listed instead.";
    showNotice("address", `The list in this address cannot be shown. ${error.message} ${instead}`, { isError: true });
    if (list.view) setAddress(shown.settings, false);
    else if (!(error instanceof Unanswered)) await navigate({}, false);
  }
});

on("expired", () => {
  const actions = { "Load it again": reloadList };
  showNotice("expired", "The viewer no longer holds this list.", { isError: true, actions });
});

onClick($("#outdated"), () => changeList({}));
