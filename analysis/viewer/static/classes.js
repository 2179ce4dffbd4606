// The classes in the order of their keys, which holds while labels are added, and their colours.

import { on, state } from "./server.js";

export const classes = [];
const memory = () => `skyembed classes of ${state.store}`;

export function addClass(name) {
  if (classes.includes(name)) return;
  classes.push(name);
  localStorage.setItem(memory(), JSON.stringify(classes));
}

export function colourOf(name) {
  const place = [...new Set([...classes, ...state.classes])].indexOf(name);
  return place < 0 ? "#566174" : state.palette[place % state.palette.length];
}

on("state", () => {
  const names = state.labels.map(([name]) => name);
  const remembered = JSON.parse(localStorage.getItem(memory())) ?? [];
  [...remembered.filter((name) => names.includes(name)), ...names].forEach(addClass);
});
