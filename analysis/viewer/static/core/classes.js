// The classes, with the keys and the colours that their places in the store's list give them.

import { state } from "./server.js";

export const NO_CLASS_COLOUR = "#566174";
export const CLASS_KEYS = [..."1234567890"];
// Hues that step by the golden angle stay well apart, however many there are.
const GOLDEN_ANGLE = 137.5;

// Return the classes' names, without the gaps that removed ones have left.
export const classNames = () => state.keys.filter((name) => name !== null);

// Return the key that gives a class, if it has one.
export const keyOf = (name) => CLASS_KEYS[state.keys.indexOf(name)];

// Return the CSS colour of the class or cluster in a place, counted from 0.
export const colourAt = (place) => state.palette[place] ?? `oklch(82% 0.09 ${place * GOLDEN_ANGLE})`;

// Return the CSS colour of a class of the labels or of the head.
export function colourOf(name) {
  const place = [...state.keys, ...state.classes.filter((other) => !state.keys.includes(other))].indexOf(name);
  return place < 0 ? NO_CLASS_COLOUR : colourAt(place);
}
