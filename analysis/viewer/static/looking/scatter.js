// A scatter plot of points in the unit square, on a canvas that can be zoomed, panned, clicked and lassoed.

import { NO_CLASS_COLOUR } from "../core/classes.js";
import { clamp } from "../core/dom.js";
import { apiUrl } from "../core/server.js";

// With at most this many points in sight, each is drawn as its picture.
const MOST_PICTURES = 70;
// A frame is this share of the spacing that the points would have if they were spread evenly.
const FRAME_PER_SPACING = 0.7;
const LEAST_ZOOM = 0.5;
const MOST_ZOOM = 500;

// The rest are lengths in CSS pixels. A picture is drawn inside a frame of its point's colour.
const SMALLEST_FRAME = 44;
const LARGEST_FRAME = 224;
const FRAME_WIDTH = 1.5;
// A drag that stays within this distance is a click.
const CLICK_TOLERANCE = 4;
// A click picks the nearest point within this distance.
const PICK_RADIUS = 32;
// The unzoomed plot leaves this much room, for the tools and the legend.
const SPARE_WIDTH = 40;
const SPARE_HEIGHT = 130;
const SMALLEST_PLOT = 50;

export class ScatterPlot {
  points = { ids: [], x: [], y: [] };
  colours = []; // Each point's CSS colour, or null.
  inList = []; // 1 for each point that is in the current list, and 0 for each that is dimmed.
  focusedId = null;
  #pictures = new Map();
  #dragPath = null;
  #pendingFrame = null;

  // `onClick` gets the id of the point that is clicked, or null. `onLasso` gets the ids inside the lasso.
  constructor(canvas, { onClick, onLasso }) {
    this.canvas = canvas;
    this.showAll();
    new ResizeObserver(() => this.draw()).observe(canvas);
    canvas.oncontextmenu = (event) => event.preventDefault();
    canvas.addEventListener("wheel", (event) => this.#onWheel(event), { passive: false });
    canvas.onpointerdown = (event) => this.#startDrag(event, onClick, onLasso);
  }

  showAll() {
    this.scale = 1;
    this.centreX = 0.5;
    this.centreY = 0.5;
    this.draw();
  }

  // Zoom by a factor, while the canvas position (x, y) stays where it is.
  zoom(factor, x = this.canvas.clientWidth / 2, y = this.canvas.clientHeight / 2) {
    const right = x - this.canvas.clientWidth / 2;
    const down = y - this.canvas.clientHeight / 2;
    this.#pan(-right, -down);
    this.scale = clamp(this.scale * factor, LEAST_ZOOM, MOST_ZOOM);
    this.#pan(right, down);
    this.draw();
  }

  // Repaint before the next frame, once however often this is called.
  draw() {
    this.#pendingFrame ??= requestAnimationFrame(() => {
      this.#pendingFrame = null;
      this.#paint();
    });
  }

  #onWheel(event) {
    event.preventDefault();
    const logFactor = -clamp(event.deltaY / 300, -0.3, 0.3);
    this.zoom(Math.exp(logFactor), event.offsetX, event.offsetY);
  }

  // With Shift or any but the main button, a drag pans. Otherwise it is a lasso, or a click if it hardly moves.
  #startDrag(start, onClick, onLasso) {
    const { canvas } = this;
    const isPanning = start.shiftKey || start.button > 0;
    const path = [[start.offsetX, start.offsetY]];
    this.#dragPath = path;
    canvas.setPointerCapture(start.pointerId);
    canvas.onpointermove = ({ offsetX, offsetY }) => {
      if (isPanning) {
        const [lastX, lastY] = path.pop(); // A pan keeps only its last position, and so draws no lasso.
        this.#pan(offsetX - lastX, offsetY - lastY);
      }
      path.push([offsetX, offsetY]);
      this.draw();
    };
    canvas.onpointerup = () => {
      canvas.onpointermove = null;
      canvas.onpointerup = null;
      this.#dragPath = null;
      this.draw();
      if (isPanning) return;
      const [startX, startY] = path[0];
      const isClick = path.every(([x, y]) => Math.hypot(x - startX, y - startY) < CLICK_TOLERANCE);
      if (isClick) onClick(this.#nearestId(startX, startY));
      else onLasso(this.#idsInside(path));
    };
  }

  // The side of the unit square on the canvas.
  get #pixelsPerUnit() {
    const room = Math.min(this.canvas.clientWidth - SPARE_WIDTH, this.canvas.clientHeight - SPARE_HEIGHT);
    return Math.max(room, SMALLEST_PLOT) * this.scale;
  }

  // The side of a picture's frame, which grows with the zoom.
  get #frameSide() {
    const spacing = this.#pixelsPerUnit / Math.sqrt(this.points.ids.length);
    return clamp(FRAME_PER_SPACING * spacing, SMALLEST_FRAME, LARGEST_FRAME);
  }

  #pan(right, down) {
    this.centreX -= right / this.#pixelsPerUnit;
    this.centreY += down / this.#pixelsPerUnit;
  }

  // Return each point's [x, y] on the canvas.
  #canvasPositions() {
    const pixelsPerUnit = this.#pixelsPerUnit;
    const middleX = this.canvas.clientWidth / 2;
    const middleY = this.canvas.clientHeight / 2;
    return this.points.x.map((x, index) => [
      middleX + (x - this.centreX) * pixelsPerUnit,
      middleY - (this.points.y[index] - this.centreY) * pixelsPerUnit,
    ]);
  }

  #nearestId(x, y) {
    const distances = this.#canvasPositions().map(([pointX, pointY]) => Math.hypot(pointX - x, pointY - y));
    const nearest = distances.reduce((best, distance, index) => (distance < distances[best] ? index : best), 0);
    return distances[nearest] < Math.max(PICK_RADIUS, this.#frameSide / 2) ? this.points.ids[nearest] : null;
  }

  #idsInside(path) {
    const context = this.canvas.getContext("2d");
    const outline = outlineOf(path);
    const positions = this.#canvasPositions();
    context.resetTransform();
    return this.points.ids.filter((_, index) => context.isPointInPath(outline, ...positions[index]));
  }

  #paint() {
    const { clientWidth: width, clientHeight: height } = this.canvas;
    Object.assign(this.canvas, { width: width * devicePixelRatio, height: height * devicePixelRatio });
    const context = this.canvas.getContext("2d");
    context.scale(devicePixelRatio, devicePixelRatio);

    const positions = this.#canvasPositions();
    const isVisible = ([x, y]) => x > 0 && x < width && y > 0 && y < height;
    const visible = [...positions.keys()].filter((index) => isVisible(positions[index]));
    visible.sort((a, b) => this.inList[a] - this.inList[b]); // The dimmed points go underneath.
    const asPictures = visible.length <= MOST_PICTURES;
    const radius = clamp(70 / Math.sqrt(visible.length), 0.8, 4); // Dots shrink as they get more crowded.
    for (const index of visible) {
      const [x, y] = positions[index];
      context.globalAlpha = this.inList[index] === 0 ? 0.2 : 0.95;
      context.fillStyle = this.colours[index] ?? NO_CLASS_COLOUR;
      if (asPictures) {
        this.#paintPicture(context, this.points.ids[index], x, y);
      } else {
        context.beginPath();
        context.arc(x, y, radius, 0, 2 * Math.PI);
        context.fill();
      }
    }

    Object.assign(context, { globalAlpha: 1, strokeStyle: "white", fillStyle: "#7cb8ff22", lineWidth: 1.5 });
    const focused = positions[this.points.ids.indexOf(this.focusedId)];
    if (focused) {
      context.beginPath();
      context.arc(...focused, asPictures ? 0.75 * this.#frameSide : radius + 4, 0, 2 * Math.PI);
      context.stroke();
    }
    if (this.#dragPath) {
      const lasso = outlineOf(this.#dragPath);
      context.fill(lasso);
      context.stroke(lasso);
    }
  }

  // Paint an object's frame, and its picture once that has loaded.
  #paintPicture(context, id, x, y) {
    const frame = this.#frameSide;
    const side = frame - 2 * FRAME_WIDTH;
    context.fillRect(x - frame / 2, y - frame / 2, frame, frame);
    if (!this.#pictures.has(id)) {
      this.#pictures.set(id, Object.assign(new Image(), { src: apiUrl("picture", { id }), onload: () => this.draw() }));
    }
    const picture = this.#pictures.get(id);
    if (picture.naturalWidth) context.drawImage(picture, x - side / 2, y - side / 2, side, side);
  }
}

function outlineOf(path) {
  const outline = new Path2D();
  for (const [x, y] of path) outline.lineTo(x, y);
  outline.closePath();
  return outline;
}
