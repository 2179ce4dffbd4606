// Building the page's elements. Strings only ever become text nodes, so markup in an id or a label stays text.

const ERROR_TOAST_MS = 10000;
// Any other message stays for long enough to be read.
const TOAST_MS = 2500;
const TOAST_MS_PER_CHARACTER = 40;

export const $ = (selector) => document.querySelector(selector);

// Create an element. Children that are null, false or empty are left out, so `condition && child` works.
export function element(tag, { style, ...properties } = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  Object.assign(node.style, style);
  node.append(...children.flat().filter((child) => child || child === 0));
  return node;
}

export const dot = (colour) => element("i", { className: "dot", style: { background: colour } });

export const formatCount = (number) => Number(number).toLocaleString("en-US");

export function formatPercent(share) {
  const decimals = share > 0.99 || share < 0.1 ? 1 : 0;
  return `${(100 * share).toFixed(decimals)}%`;
}

// Return any value as text, with a number rounded to some significant digits.
export function formatValue(value, digits = 3) {
  return typeof value === "number" ? `${Number(value.toPrecision(digits))}` : `${value}`;
}

// Give a menu these [value, text] options. It is left alone if it already has them, since it may be open.
export function setOptions(menu, options) {
  const json = JSON.stringify(options);
  if (menu.dataset.choices === json) return;
  const chosen = menu.value;
  menu.dataset.choices = json;
  menu.replaceChildren(...options.map(([value, text]) => element("option", { value }, text)));
  if (options.some(([value]) => value === chosen)) menu.value = chosen;
}

let toastTimer;

// Show a message for a few seconds.
export function showToast(text, isError = false) {
  const toast = $("#toast");
  Object.assign(toast, { textContent: text, hidden: false, className: isError ? "error" : "" });
  const duration = isError ? ERROR_TOAST_MS : TOAST_MS + TOAST_MS_PER_CHARACTER * text.length;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => (toast.hidden = true), duration);
}

export function hideErrorToast() {
  if ($("#toast").className === "error") $("#toast").hidden = true;
}
