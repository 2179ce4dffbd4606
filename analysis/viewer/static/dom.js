// Building the page. Strings only ever become text nodes, so markup in an id or a label stays text.

export const $ = (selector) => document.querySelector(selector);

export function element(tag, { style, ...properties } = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  Object.assign(made.style, style);
  made.append(...children.flat().filter((child) => child || child === 0));
  return made;
}

export const dot = (colour) => element("i", { className: "dot", style: { background: colour } });
export const count = (number) => Number(number).toLocaleString("en-US");
export const percent = (share) => `${(100 * share).toFixed(share > 0.99 || share < 0.1 ? 1 : 0)}%`;
export const short = (value, digits = 3) => (typeof value === "number" ? `${+value.toPrecision(digits)}` : `${value}`);

// Give a menu these [value, text] choices. It is left alone if it has them, since it may be open.
export function offer(menu, choices) {
  if (menu.dataset.choices === JSON.stringify(choices)) return;
  const chosen = menu.value;
  menu.dataset.choices = JSON.stringify(choices);
  menu.replaceChildren(...choices.map(([value, text]) => element("option", { value }, text)));
  if (choices.some(([value]) => value === chosen)) menu.value = chosen;
}

let fading;

export const hushErrors = () => ($("#toast").hidden ||= $("#toast").className === "error");

export function say(text, isError = false) {
  Object.assign($("#toast"), { textContent: text, hidden: false, className: isError ? "error" : "" });
  clearTimeout(fading);
  fading = setTimeout(() => ($("#toast").hidden = true), isError ? 10000 : 2500 + 40 * text.length);
}
