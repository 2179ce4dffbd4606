// What the browser keeps between visits. A browser may refuse, as when it is full, and the page works without it.

// Names the store, question and grader that edits go to. It is the same each time that their viewer is started.
export const identity = document.body.dataset.identity;

function attempt(use, fallback = null) {
  try {
    return use(localStorage);
  } catch {
    return fallback;
  }
}

export const readStored = (key) => attempt((storage) => storage.getItem(key));

export const writeStored = (key, text) => attempt((storage) => storage.setItem(key, text));

export const removeStored = (key) => attempt((storage) => storage.removeItem(key));

export const storedKeys = (prefix) => attempt(Object.keys, []).filter((key) => key.startsWith(prefix));
