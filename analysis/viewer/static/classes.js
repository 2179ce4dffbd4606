// The classes and their colours. A class keeps its number key while labels are added.

import { on, state } from "./server.js";

export const NO_CLASS_COLOUR = "#566174";
// Hues that step by the golden angle stay well apart, however many there are.
const GOLDEN_ANGLE = 137.5;

// The classes' names, in the order of their number keys.
export const classes = [];

export function addClass(name) {
  if (!classes.includes(name)) classes.push(name);
}

// Return the CSS colour of a class of the labels or of the head.
export function colourOf(name) {
  const index = [...new Set([...classes, ...state.classes])].indexOf(name);
  if (index < 0) return NO_CLASS_COLOUR;
  return state.palette[index] ?? `oklch(82% 0.09 ${index * GOLDEN_ANGLE})`;
}

// A grader gets keys for the grades that the others have used, without seeing who gave which.
on("state", () => [...state.grade_names, ...state.labels.map(([name]) => name)].forEach(addClass));
