// Heat maps, which the panel and the large view both show.

import { element } from "../core/dom.js";
import { apiUrl, state } from "../core/server.js";

const HEAT_MAP_SIDE = 512;

// The head's name and date are in the address so that the browser's cache does not show an older head's map.
export const heatUrl = (id, className) => apiUrl("heat", { id, positive: className, side: HEAT_MAP_SIDE, ...state.head });

// Return the key to the colours of a heat map for a class. Each map is scaled to its own strongest evidence.
export function heatKey(className) {
  const title = element("span", { className: "cut", title: className }, `Evidence for ${className}`);
  return element("div", { className: "heat-key" }, title, "none", element("i"), "most");
}
