// Sending the list to TOPCAT or Aladin, and opening the rows that are chosen there.

import { $, onClick, plural } from "../core/dom.js";
import { on } from "../core/events.js";
import { showToast } from "../core/notices.js";
import { post, state } from "../core/server.js";
import { allSent } from "../editing/outbox.js";
import { list } from "./gallery.js";
import { listBeforeSearch, showNewList } from "./navigation.js";
import { searchByText } from "./searches.js";

// The key of the last choice that this page has seen. One that was made before the page was opened is not followed.
let keySeen;

on("state", () => {
  const { chosen } = state.samp;
  const isNew = chosen && keySeen !== undefined && chosen.key !== keySeen;
  keySeen = chosen?.key ?? null;
  // Nothing waits for the new list, because making it asks for the state again.
  if (isNew && chosen.selection) showNewList({ selection: chosen.selection, from: listBeforeSearch() });
  else if (isNew) searchByText(chosen.id);
});

onClick($("#send"), async () => {
  await allSent();
  const { view, total } = list;
  const { programs } = await post(`views/${view}/send`, {});
  showToast(`Sent ${plural(total, "row")} to ${programs.join(" and ")}. A row that you choose there opens here.`);
});
