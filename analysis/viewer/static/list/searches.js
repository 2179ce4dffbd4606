// The searches that narrow the list: by text, by an uploaded image, and to given objects.

import { $, formatPercent, onClick } from "../core/dom.js";
import { on } from "../core/events.js";
import { closeNotice, showNotice } from "../core/notices.js";
import { UserError, post, upload } from "../core/server.js";
import { changeList, leaveSearch, listBeforeSearch, showNewList, shown } from "./navigation.js";
import { setWaiting } from "./gallery.js";

export const searchByText = (text) => showNewList({ search: text, from: listBeforeSearch() });

// Keep some objects on the server, and resolve to the settings that limit a list to them.
async function limitTo(ids, title) {
  const from = listBeforeSearch();
  setWaiting(true); // The list is about to be replaced.
  const { key } = await post("selections", { ids, title }).finally(() => setWaiting(false));
  return { selection: key, search: null, from };
}

export const listObjects = async (ids, title) => showNewList(await limitTo(ids, title));

// Limit the list to some objects, and keep its order and its filters.
export const narrowTo = async (ids, title) => changeList(await limitTo(ids, title));

async function searchByImage(file) {
  const mostBytes = Number(document.body.dataset.mostBytes);
  if (file.size > mostBytes) {
    throw new UserError(`An upload may have ${mostBytes / 1e6} MB at most. Cut the object out first.`);
  }
  const showProgress = (share) => {
    const text = share < 1 ? `Sending ${file.name}: ${formatPercent(share)}` : `Embedding ${file.name}…`;
    showNotice("upload", text, { canClose: false });
  };
  showProgress(0);
  setWaiting(true); // The list is about to be replaced.
  const found = await upload("search", { name: file.name }, file, showProgress).finally(() => {
    closeNotice("upload");
    setWaiting(false);
  });
  await showNewList({ selection: found.key, from: listBeforeSearch() });
  if (found.warning) showNotice("upload", found.warning, { isError: true });
}

on("list", () => {
  const { scope, settings } = shown;
  Object.assign($("#scope"), { hidden: !scope, textContent: scope?.title ?? "" });
  $("#query").hidden = !scope?.picture;
  if (scope?.picture) $("#query img").src = scope.picture;
  $("#text").value = settings.search ?? "";
});

$("#search").onsubmit = (event) => {
  event.preventDefault();
  document.activeElement.blur();
  return $("#text").value.trim() ? searchByText($("#text").value) : leaveSearch();
};
onClick($("#scope"), leaveSearch);
onClick($("#upload"), () => $("#file").click());
$("#file").onchange = ({ target }) => searchByImage(target.files[0]).finally(() => (target.value = ""));

for (const name of ["dragover", "dragleave", "drop"]) {
  addEventListener(name, (event) => {
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    document.body.classList.toggle("dropping", name === "dragover");
    if (name === "drop" && event.dataTransfer.files.length) searchByImage(event.dataTransfer.files[0]);
  });
}
