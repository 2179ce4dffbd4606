// Edits on their way to the store. They are sent one at a time, in order, and again until the server answers.
//
// An edit is plain data, so that the browser can keep it if the page is closed:
//   key, time   Its name and when it was made. The server makes an edit with the same key only once.
//   column      "label" or "mark".
//   changes     Each object's { id, value, expected }, and perhaps `asked` and `detail`.
//   wholeList   For an edit of a very long list, the { view, value, replace } that is sent instead.
//   reverses    The key of an edit that this one takes back.
//   undoes      That edit's number in the store's history.
//   attempts    How often it has been sent.
//   made, number   Once it is saved, the changes that the server made, and its own number.

import { $, pause, plural } from "../core/dom.js";
import { closeNotice, showNotice } from "../core/notices.js";
import { Unanswered, post } from "../core/server.js";
import { identity, readStored, removeStored, storedKeys, writeStored } from "../core/storage.js";
import { noteSaved, showUnsaved } from "./annotations.js";

const STORAGE_PREFIX = `unsaved ${identity} `;
const TIMEOUT_MS = 20000;
const RETRY_MS = 1000;
// The user is told of an edit that has waited for this long.
const PATIENCE_MS = 1500;
const SLOW = "The viewer is slow to answer.";

const queue = [];
let sending = null;
let problem = null;
let wasRefused = false;

// `saved(edit, reply)` and `refused(error)` are called when an edit leaves the queue.
const handlers = {};

// Start sending, with any edits that an earlier page has left unsaved.
export function openOutbox({ saved, refused }) {
  Object.assign(handlers, { saved, refused });
  const left = storedKeys(STORAGE_PREFIX).map((key) => JSON.parse(readStored(key)));
  left.filter(Boolean).sort((a, b) => a.time - b.time).forEach(enqueue);
}

// Queue a new edit, and return it.
export function submit(edit) {
  const time = Math.max(Date.now(), (queue.at(-1)?.time ?? 0) + 1);
  return enqueue({ changes: [], attempts: 0, ...edit, time, key: `${time}-${Math.random()}` });
}

// Queue the edit that takes back another, and return it. If that is not saved yet, it is corrected once it is.
export function submitReverse(edit) {
  return submit({ column: edit.column, changes: reversed(edit.made ?? planned(edit)), reverses: edit.key, undoes: edit.number });
}

// Resolve when every edit so far has been saved or refused.
export const allSent = () => sending;

const planned = (edit) => edit.changes.map(({ id, value, expected }) => ({ id, value, before: expected }));

function reversed(made) {
  return made.map(({ id, value, before, detail_before }) => ({ id, value: before, expected: value, detail: detail_before }));
}

const store = (edit) => writeStored(STORAGE_PREFIX + edit.key, JSON.stringify(edit));

function enqueue(edit) {
  queue.push(edit);
  store(edit);
  sending ??= sendAll();
  showQueue();
  return edit;
}

async function sendAll() {
  while (queue.length) {
    const [edit] = queue;
    const patienceTimer = setTimeout(() => showProblem(problem ?? SLOW), PATIENCE_MS);
    const outcome = await sendUntilAnswered(edit).catch((error) => ({ error, changes: [], conflicts: [] }));
    clearTimeout(patienceTimer);
    problem = null;
    wasRefused = Boolean(outcome.error);
    takeOut(edit, outcome);
    try {
      if (outcome.error) handlers.refused(outcome.error);
      else handlers.saved(edit, outcome);
    } catch (error) {
      reportError(error); // The other edits must still be sent.
    }
  }
  sending = null;
}

async function sendUntilAnswered(edit) {
  const { key, column, changes, wholeList, undoes } = edit;
  for (;;) {
    edit.attempts++;
    if (edit.attempts === 1) store(edit);
    try {
      const body = { key, undoes, ...(wholeList ?? { changes }) };
      return await post(`edits/${column}`, body, {}, AbortSignal.timeout(TIMEOUT_MS));
    } catch (error) {
      if (!(error instanceof Unanswered)) throw error;
      showProblem(error.message);
      await pause(RETRY_MS);
    }
  }
}

// Take the first edit out of the queue, now that its `changes` and `conflicts` are known.
function takeOut(edit, { changes, conflicts, error, edit: number }) {
  queue.shift();
  edit.number = number;
  // A viewer that was started again finds nothing to change in an edit that the one before it had saved.
  const wasSavedBefore = edit.attempts > 1 && !changes.length && !error;
  const inConflict = new Set(conflicts.map(({ id }) => id));
  edit.made = wasSavedBefore ? planned(edit).filter(({ id }) => !inConflict.has(id)) : changes;
  for (const later of queue.filter(({ reverses }) => reverses === edit.key)) {
    Object.assign(later, { changes: reversed(edit.made), undoes: number });
    store(later);
  }
  removeStored(STORAGE_PREFIX + edit.key);
  // An object that is neither changed nor in conflict had the value already.
  const found = conflicts.map(({ id, found }) => ({ id, value: found }));
  if (!error) noteSaved(edit.column, [...edit.changes, ...changes, ...found]);
  showQueue();
}

function showProblem(text) {
  if (text === problem) return;
  problem = text;
  showQueue();
}

function showQueue() {
  const count = plural(queue.length, "edit");
  $("#saving").textContent = queue.length ? `${count} unsaved` : wasRefused ? "Last edit not saved" : "All saved";
  $("#saving").classList.toggle("warning", problem !== null);
  if (problem === null) {
    closeNotice("unsaved");
  } else {
    const text = `Not saved yet: ${count}. ${problem} This page keeps trying.`;
    showNotice("unsaved", text, { isError: true, canClose: false });
  }
  showUnsaved(queue);
}

export const hasUnsaved = () => queue.length > 0;

addEventListener("beforeunload", (event) => {
  if (hasUnsaved()) event.preventDefault();
});
