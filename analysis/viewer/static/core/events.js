// The events that connect the page's modules:
//   "state"        `state` has been read again.
//   "annotations"  A label or a mark has changed, or has been saved.
//   "refresh"      Anything that the server says of objects may have changed.
//   "list"         The gallery shows a new list.
//   "focus"        Another object is in focus. Listeners get its id, or null.
//   "address"      The page has been opened, or has gone back or forward.
//   "expired"      The server no longer holds the list that is shown.

const listeners = {};

export function on(event, listener) {
  listeners[event] ??= [];
  listeners[event].push(listener);
}

// Call an event's listeners, and resolve when all have finished.
export const emit = (event, detail) => Promise.all((listeners[event] ?? []).map((listener) => listener(detail)));
