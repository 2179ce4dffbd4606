// The classes in the order of their keys, which holds while labels are added, and their colours.

import { on, state } from "./server.js";

export const classes = [];
export const addClass = (name) => classes.includes(name) || classes.push(name);

export function colourOf(name) {
  const place = [...new Set([...classes, ...state.classes])].indexOf(name);
  return place < 0 ? "#566174" : (state.palette[place] ?? `oklch(82% 0.09 ${place * 137.5})`);
}

on("state", () => state.labels.forEach(([name]) => addClass(name)));
