// A canvas of points in the unit square, which can be zoomed, moved, clicked and lassoed.

import { address } from "./server.js";

const MOST_PICTURES = 70;
const CLICK = 4;
const REACH = 16;

export class Plane {
  points = { ids: [], x: [], y: [] };
  colours = [];
  inside = [];
  focus = null;
  #pictures = new Map();
  #path = null;
  #frame = null;

  constructor(canvas, { onClick, onLasso }) {
    this.canvas = canvas;
    this.fit();
    new ResizeObserver(() => this.draw()).observe(canvas);
    canvas.oncontextmenu = (event) => event.preventDefault();
    canvas.addEventListener("wheel", (event) => {
      event.preventDefault();
      this.zoom(Math.exp(-Math.sign(event.deltaY) * Math.min(Math.abs(event.deltaY) / 300, 0.3)), event.offsetX, event.offsetY);
    }, { passive: false });
    canvas.onpointerdown = (down) => {
      const isMoving = down.shiftKey || down.button > 0;
      const path = (this.#path = [[down.offsetX, down.offsetY]]);
      canvas.setPointerCapture(down.pointerId);
      canvas.onpointermove = ({ offsetX, offsetY }) => {
        if (isMoving) this.#shift(offsetX - path[0][0], offsetY - path.pop()[1]);
        path.push([offsetX, offsetY]);
        this.draw();
      };
      canvas.onpointerup = () => {
        canvas.onpointermove = canvas.onpointerup = this.#path = null;
        this.draw();
        if (isMoving) return;
        const isClick = path.every(([x, y]) => Math.hypot(x - path[0][0], y - path[0][1]) < CLICK);
        return isClick ? onClick(this.#nearest(...path[0])) : onLasso(this.#within(path));
      };
    };
  }

  fit() {
    [this.scale, this.x, this.y] = [1, 0.5, 0.5];
    this.draw();
  }

  zoom(factor, x = this.canvas.clientWidth / 2, y = this.canvas.clientHeight / 2) {
    const [right, down] = [x - this.canvas.clientWidth / 2, y - this.canvas.clientHeight / 2];
    this.#shift(-right, -down);
    this.scale = Math.min(Math.max(this.scale * factor, 0.5), 500);
    this.#shift(right, down);
    this.draw();
  }

  get #side() {
    return Math.max(Math.min(this.canvas.clientWidth - 40, this.canvas.clientHeight - 130), 50) * this.scale;
  }

  #shift(right, down) {
    this.x -= right / this.#side;
    this.y += down / this.#side;
  }

  #places() {
    const [side, x, y] = [this.#side, this.canvas.clientWidth / 2, this.canvas.clientHeight / 2];
    return this.points.x.map((own, n) => [x + (own - this.x) * side, y - (this.points.y[n] - this.y) * side]);
  }

  #nearest(x, y) {
    const distances = this.#places().map((place) => Math.hypot(place[0] - x, place[1] - y));
    const best = distances.reduce((least, distance, n) => (distance < distances[least] ? n : least), 0);
    return distances[best] < 2 * REACH ? this.points.ids[best] : null;
  }

  #within(path) {
    const context = this.canvas.getContext("2d");
    const outline = outlineOf(path);
    const places = this.#places();
    context.resetTransform();
    return this.points.ids.filter((_, n) => context.isPointInPath(outline, ...places[n]));
  }

  draw() {
    this.#frame ??= requestAnimationFrame(() => {
      this.#frame = null;
      this.#paint();
    });
  }

  #paint() {
    const { clientWidth: width, clientHeight: height } = this.canvas;
    Object.assign(this.canvas, { width: width * devicePixelRatio, height: height * devicePixelRatio });
    const context = this.canvas.getContext("2d");
    context.scale(devicePixelRatio, devicePixelRatio);
    const places = this.#places();
    const seen = [...places.keys()].filter((n) => places[n][0] > 0 && places[n][0] < width && places[n][1] > 0 && places[n][1] < height);
    const radius = Math.min(Math.max(70 / Math.sqrt(seen.length), 0.8), 4);
    for (const n of seen.sort((a, b) => this.inside[a] - this.inside[b])) {
      const [x, y] = places[n];
      context.globalAlpha = this.inside[n] === 0 ? 0.2 : 0.95;
      context.fillStyle = this.colours[n] ?? "#566174";
      if (seen.length <= MOST_PICTURES) {
        context.fillRect(x - 25, y - 25, 50, 50);
        const picture = this.#picture(this.points.ids[n]);
        if (picture.naturalWidth) context.drawImage(picture, x - 23.5, y - 23.5, 47, 47);
      } else {
        context.beginPath();
        context.arc(x, y, radius, 0, 2 * Math.PI);
        context.fill();
      }
    }
    Object.assign(context, { globalAlpha: 1, strokeStyle: "white", fillStyle: "#7cb8ff22", lineWidth: 1.5 });
    const focused = places[this.points.ids.indexOf(this.focus)];
    if (focused) {
      context.beginPath();
      context.arc(...focused, seen.length <= MOST_PICTURES ? 37 : radius + 4, 0, 2 * Math.PI);
      context.stroke();
    }
    if (this.#path) {
      context.fill(outlineOf(this.#path));
      context.stroke(outlineOf(this.#path));
    }
  }

  #picture(id) {
    if (!this.#pictures.has(id)) {
      this.#pictures.set(id, Object.assign(new Image(), { src: address("picture", { id }), onload: () => this.draw() }));
    }
    return this.#pictures.get(id);
  }
}

function outlineOf(path) {
  const outline = new Path2D();
  for (const place of path) outline.lineTo(...place);
  outline.closePath();
  return outline;
}
