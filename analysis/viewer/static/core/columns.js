// How the values of each column are shown. What the user types for a column is in the same unit.

import { formatPercent, formatValue } from "./dom.js";
import { state } from "./server.js";

const PROBABILITIES = /^(p_.*|confidence|label_doubt|error_risk)$/s;

// A catalogue may have columns with such names too, and they could hold anything.
export const isPercent = (column) => PROBABILITIES.test(column) && state.scores.includes(column);

export const unitOf = (column) => (isPercent(column) ? "%" : (state.units[column] ?? ""));

// Return a column's value as text, with its unit.
export function formatIn(column, value, digits) {
  return isPercent(column) ? formatPercent(value) : `${formatValue(value, digits)} ${unitOf(column)}`.trim();
}

// Return whether a prediction is for an object whose label the head has seen, and so says little.
export const isFittedOn = (split) => split === "train" || split === "val";
