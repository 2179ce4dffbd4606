// The page's address, which holds after its # all that a reload, Back or a bookmark should bring back.

import { emit } from "./events.js";
import { token } from "./server.js";

// Browsers refuse to rewrite the address much more often than this, as a held arrow key would have them do.
const MOST_WRITES = 10;
const PERIOD_MS = 1200;

export const parseSettings = (text) => Object.fromEntries(new URLSearchParams(text));

export function settingsText(settings) {
  return `${new URLSearchParams(Object.entries(settings).filter(([, value]) => value != null && value !== ""))}`;
}

// The settings in the address, all as text. One that has its default value is left out.
export let address = parseSettings(location.hash.slice(1));

// When the address was last written, the oldest time first.
const writeTimes = Array(MOST_WRITES).fill(-Infinity);
let writeTimer = null;

const urlOf = (settings) => `?${new URLSearchParams({ token })}#${settingsText(settings)}`;

function write() {
  clearTimeout(writeTimer);
  writeTimes.push(performance.now());
  writeTimes.shift();
  history.replaceState(null, "", urlOf(address));
}

// Change some settings, without making a step for Back.
export function updateAddress(changes) {
  address = parseSettings(settingsText({ ...address, ...changes }));
  const wait = writeTimes[0] + PERIOD_MS - performance.now();
  clearTimeout(writeTimer);
  if (wait > 0) writeTimer = setTimeout(write, wait);
  else write();
}

// Replace all settings. With `isNewStep`, Back returns to the present ones.
export function setAddress(settings, isNewStep) {
  if (isNewStep) {
    write();
    history.pushState(null, "", urlOf(settings));
  }
  address = parseSettings(settingsText(settings));
  write();
}

addEventListener("popstate", () => {
  clearTimeout(writeTimer);
  address = parseSettings(location.hash.slice(1));
  return emit("address");
});
