// Messages: a toast passes after a few seconds, and a notice stays until it is dealt with.

import { $, button, element } from "./dom.js";

const ERROR_TOAST_MS = 10000;
// Any other toast stays for long enough to be read.
const TOAST_MS = 2500;
const TOAST_MS_PER_CHARACTER = 40;

let toastTimer;

export function showToast(text, isError = false) {
  const toast = $("#toast");
  Object.assign(toast, { textContent: text, hidden: false, className: isError ? "error" : "" });
  const duration = isError ? ERROR_TOAST_MS : TOAST_MS + TOAST_MS_PER_CHARACTER * text.length;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => (toast.hidden = true), duration);
}

// Show a notice, in the place of any other of the same `topic`.
// `actions` has a function for the text of each button. Using one closes the notice.
export function showNotice(topic, text, { isError = false, warnings = [], actions = {}, canClose = true } = {}) {
  const closingButton = ([name, action]) =>
    button(name, () => {
      closeNotice(topic);
      return action();
    });
  const lines = [element("p", {}, text), ...warnings.map((line) => element("p", { className: "warning" }, line))];
  const buttons = Object.entries(actions).map(closingButton);
  if (canClose) buttons.push(button("✕", () => closeNotice(topic), { ariaLabel: "Close", className: "bare" }));
  const className = isError ? "notice error" : "notice";
  const notice = element("div", { id: `notice-${topic}`, className, role: "alert" }, element("div", {}, lines), buttons);
  const earlier = $(`#notice-${topic}`);
  if (earlier) earlier.replaceWith(notice);
  else $("#notices").append(notice);
}

export function closeNotice(topic) {
  $(`#notice-${topic}`)?.remove();
}
