// Building the page's elements. Strings only ever become text nodes, so markup in an id or a label stays text.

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

export const plural = (count, noun) => `${formatCount(count)} ${noun}${count === 1 ? "" : "s"}`;

export const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

export const pause = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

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

// Return a button. It gives up the focus after a click, so that Space and Enter do not repeat it by accident.
export function button(text, action, properties = {}) {
  return onClick(element("button", { type: "button", ...properties }, text), action);
}

// Make a button run `action`. The second click of a double click is ignored, or it would act on the next object.
export function onClick(node, action) {
  node.onclick = (event) => {
    if (event.detail) node.blur();
    if (event.detail < 2 || node.classList.contains("repeats")) return action();
  };
  return node;
}

// Return an id, which is cut at its start if there is no room, since ids mostly differ in their ends.
export const idText = (id) => element("span", { className: "cut-start" }, element("bdi", { dir: "ltr" }, id));
