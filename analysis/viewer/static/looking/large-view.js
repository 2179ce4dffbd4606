// The large view of the object in focus, with zoom, stretch, single bands, a scale bar and the heat map.
//
// It covers the gallery, and the keys go on working. The zoom, stretch and band stay from one object to the next.

import { address, updateAddress } from "../core/address.js";
import { $, clamp, element, onClick, setOptions } from "../core/dom.js";
import { on } from "../core/events.js";
import { apiUrl, get, state } from "../core/server.js";
import { focusedId } from "../list/gallery.js";
import { heatKey, heatUrl } from "./heat.js";

const MOST_ZOOM = 32;
const ZOOM_STEP = 1.5;
const LONGEST_BAR_PX = 140;
// The units of the scale bar, each with its size in arcseconds, the largest first.
const ANGLES = [["°", 3600], ["′", 60], ["″", 1]];

const frame = $("#large-frame");
let zoom = 1;
// The point of the image that is in the middle of the frame, in fractions of its side.
let centre = [0.5, 0.5];
// The server's { bands, stretches, pixels, arcsec } for the object in focus, once it has come.
let image = null;
let prediction = null;

export const isLargeViewOpen = () => !$("#large").hidden;

function setOpen(isOpen) {
  $("#large").hidden = !isOpen;
  $("#show-large").ariaPressed = isOpen;
  return showObject();
}

export function toggleLargeView() {
  updateAddress({ large: isLargeViewOpen() ? null : "1" });
  return setOpen(!isLargeViewOpen());
}

// Open the large view on the heat map, or if it is open already, change between that and the picture.
export function showHeatMap() {
  $("#show-heat").checked = !(isLargeViewOpen() && $("#show-heat").checked);
  return isLargeViewOpen() ? showPicture() : toggleLargeView();
}

async function showObject() {
  if (!isLargeViewOpen()) return;
  const id = focusedId;
  [image, prediction] = [null, null];
  showPicture();
  if (id === null) return;
  const [reply, { scores }] = await Promise.all([get("image", { id }), get("object", { id })]);
  if (id !== focusedId) return;
  [image, prediction] = [reply, scores.prediction];
  if (image.bands.length) {
    // A band goes by its name, since the next image may have its bands in another order.
    setOptions($("#band"), [["", "all"], ...image.bands.map((name) => [name, name])]);
    setOptions($("#stretch"), [["", "as embedded"], ...image.stretches.map((name) => [name, name])]);
  }
  showPicture();
}

function showPicture() {
  const hasClasses = state.classes.length > 0;
  setOptions($("#heat-class"), [["", "the prediction"], ...state.classes.map((name) => [name, name])]);
  $("#heat-tools").hidden = !hasClasses;
  const wantsHeat = hasClasses && $("#show-heat").checked;
  const heatClass = wantsHeat && ($("#heat-class").value || prediction);
  $("#band").disabled = $("#stretch").disabled = wantsHeat;
  $("#large-key").replaceChildren(...(heatClass ? [heatKey(heatClass)] : []));

  let src = null;
  if (focusedId !== null) src = wantsHeat ? heatClass && heatUrl(focusedId, heatClass) : pictureUrl(focusedId);
  // A new element is blank until it has loaded, where the old one would go on showing another object.
  if (src !== frame.firstChild?.getAttribute("src")) {
    frame.replaceChildren(...(src ? [element("img", { src, alt: focusedId, draggable: false })] : []));
  }
  placePicture();
}

// Return the address of an object's picture, or null while it is not known which of its bands is wanted.
function pictureUrl(id) {
  const [band, stretch] = [$("#band").value, $("#stretch").value];
  if (band && !image) return null;
  const index = band ? image.bands.indexOf(band) : -1;
  return apiUrl("large", { id, ...(index >= 0 && { band: index }), ...(stretch && { stretch }) });
}

const sideOnScreen = () => Math.min(frame.clientWidth, frame.clientHeight) * zoom;

function placePicture() {
  const side = sideOnScreen();
  centre = centre.map((fraction) => clamp(fraction, 0.5 / zoom, 1 - 0.5 / zoom));
  const [left, top] = [frame.clientWidth / 2 - centre[0] * side, frame.clientHeight / 2 - centre[1] * side];
  Object.assign(frame.firstChild?.style ?? {}, { width: `${side}px`, left: `${left}px`, top: `${top}px` });
  $("#zoom-level").textContent = `${zoom.toFixed(1)}×`;
  drawScaleBar(side);
}

// Draw a bar of a round length: an angle if the image has a WCS, and otherwise pixels.
function drawScaleBar(side) {
  $("#scale-bar").hidden = !image?.pixels || !side;
  if ($("#scale-bar").hidden) return;
  const across = image.arcsec ?? image.pixels;
  const longest = (across * LONGEST_BAR_PX) / side;
  const [unit, size] = image.arcsec ? (ANGLES.find(([, arcsec]) => arcsec <= longest) ?? ANGLES.at(-1)) : [" px", 1];
  const power = 10 ** Math.floor(Math.log10(longest / size));
  const length = power * [5, 2, 1].find((digit) => digit === 1 || digit * power * size <= longest);
  $("#scale-bar").textContent = `${Number(length.toPrecision(1))}${unit}`;
  $("#scale-bar").style.width = `${(length * size * side) / across}px`;
}

// Zoom by a factor, while the point that lies `offset` pixels from the frame's middle stays where it is.
function zoomBy(factor, offset = [0, 0]) {
  const before = sideOnScreen();
  zoom = clamp(zoom * factor, 1, MOST_ZOOM);
  centre = centre.map((fraction, axis) => fraction + offset[axis] / before - offset[axis] / sideOnScreen());
  placePicture();
}

export const zoomLargeView = (steps) => zoomBy(ZOOM_STEP ** steps);

frame.addEventListener(
  "wheel",
  (event) => {
    event.preventDefault();
    const { left, top, width, height } = frame.getBoundingClientRect();
    const offset = [event.clientX - left - width / 2, event.clientY - top - height / 2];
    zoomBy(Math.exp(-clamp(event.deltaY / 300, -0.3, 0.3)), offset);
  },
  { passive: false },
);
frame.onpointerdown = ({ pointerId }) => frame.setPointerCapture(pointerId);
frame.onpointermove = ({ pointerId, movementX, movementY }) => {
  if (!frame.hasPointerCapture(pointerId)) return;
  centre = [centre[0] - movementX / sideOnScreen(), centre[1] - movementY / sideOnScreen()];
  placePicture();
};
new ResizeObserver(placePicture).observe(frame);

$("#large-tools").onchange = ({ target }) => {
  target.blur();
  showPicture();
};
onClick($("#large-in"), () => zoomLargeView(1));
onClick($("#large-out"), () => zoomLargeView(-1));
onClick($("#large-fit"), () => zoomBy(1 / zoom));

on("focus", showObject);
on("refresh", () => $("#show-heat").checked && showObject());
on("list", () => setOpen(Boolean(address.large)));
