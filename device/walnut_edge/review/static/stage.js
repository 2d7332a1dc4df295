// Draws a tile with its boxes, and keeps the zoom. "Screen" places are CSS pixels from the canvas's corner.
import { centre, clamp, holds, isSame, kind, sides, visibleBoxes } from "./boxes.js";

const MAX_ZOOM = 16;
const PADDING = 3; // A line is drawn this far outside its box, so that it hides none of a small nut.

export class Stage {
  tile = null;
  picture = null;
  picked = null; // the box that keys and buttons act on
  dragged = null; // { before, after } while a box is being moved or drawn
  cross = null; // the keyboard's cursor
  hidesBoxes = false;
  zoom = 1;
  middle = [0, 0];
  onZoom = () => {};

  constructor(canvas) {
    this.canvas = canvas;
    new ResizeObserver(() => this.draw()).observe(canvas);
  }

  show(tile, picture) {
    this.picture?.close();
    Object.assign(this, { tile, picture, picked: null, dragged: null, cross: null, hidesBoxes: false, zoom: 1 });
    if (tile) this.middle = centre(tile.shown_px);
    this.draw();
  }

  get size() {
    return [this.canvas.clientWidth, this.canvas.clientHeight];
  }

  // Screen pixels to a pixel of the picture.
  get scale() {
    const shown = sides(this.tile.shown_px);
    return this.zoom * Math.min(...this.size.map((side, axis) => side / shown[axis]));
  }

  toScreen = (point) => point.map((value, axis) => (value - this.middle[axis]) * this.scale + this.size[axis] / 2);
  toPicture = (spot) => spot.map((value, axis) => (value - this.size[axis] / 2) / this.scale + this.middle[axis]);

  // Zooms by a factor, and puts the picture's `point` under the screen's `spot` as nearly as the edges allow.
  moveView(point, spot, factor = 1) {
    this.zoom = clamp(this.zoom * factor, 1, MAX_ZOOM);
    this.middle = point.map((value, axis) => {
      const [low, high] = [this.tile.shown_px[axis], this.tile.shown_px[axis + 2]];
      const half = Math.min(this.size[axis] / this.scale, high - low) / 2;
      return clamp(value - (spot[axis] - this.size[axis] / 2) / this.scale, low + half, high - half);
    });
    this.draw();
    this.onZoom();
  }

  zoomBy(factor) {
    const point = this.picked ? centre(this.picked.corners_px) : (this.cross ?? this.middle);
    this.moveView(point, centre([0, 0, ...this.size]), factor);
  }

  reveal(point) {
    if (!holds([0, 0, ...this.size], this.toScreen(point))) this.moveView(point, centre([0, 0, ...this.size]));
  }

  draw() {
    const { canvas, tile } = this;
    [canvas.width, canvas.height] = this.size.map((side) => Math.round(side * devicePixelRatio));
    if (!tile) return;
    const pen = canvas.getContext("2d");
    pen.scale(devicePixelRatio, devicePixelRatio);
    pen.imageSmoothingQuality = "high";
    pen.drawImage(this.picture, ...this.#rectangle(tile.shown_px));
    // The margin belongs to other tiles, so it is dimmed.
    pen.fillStyle = "#0007";
    pen.rect(...this.#rectangle(tile.shown_px));
    pen.rect(...this.#rectangle(tile.window_px));
    pen.fill("evenodd");
    if (this.hidesBoxes) return;
    const boxes = visibleBoxes(tile).filter((box) => !(this.dragged?.before && isSame(box, this.dragged.before)));
    for (const box of [...boxes, ...(this.dragged ? [this.dragged.after] : [])]) this.#drawBox(pen, box);
    const picked = this.dragged?.after ?? this.picked;
    if (picked) this.#drawHandles(pen, picked);
    else if (this.cross) this.#drawCross(pen);
  }

  // Returns the screen's x, y, width and height for corners in the picture.
  #rectangle(corners, padding = 0) {
    const [x, y] = this.toScreen(corners.slice(0, 2));
    return [x - padding, y - padding, ...sides(corners).map((side) => side * this.scale + 2 * padding)];
  }

  #drawBox(pen, box) {
    const look = kind(this.tile, box);
    const [x, y, width, height] = this.#rectangle(box.corners_px, PADDING);
    const path = new Path2D();
    if (look === "rejected") {
      const [middleX, middleY] = [x + width / 2, y + height / 2];
      for (const slope of [1, -1]) {
        path.moveTo(middleX - 5, middleY - 5 * slope);
        path.lineTo(middleX + 5, middleY + 5 * slope);
      }
    } else path.rect(x, y, width, height);
    pen.save();
    pen.globalAlpha = holds(this.tile.window_px, centre(box.corners_px)) ? 1 : 0.5;
    pen.setLineDash(look === "candidate" ? [4, 3] : []);
    const colour = getComputedStyle(this.canvas).getPropertyValue(`--${look}`);
    outline(pen, path, colour, look === "candidate" ? 1.5 : 2);
    if (this.tile.classes.length > 1 && look !== "rejected") {
      Object.assign(pen, { fillStyle: colour, font: "bold 12px system-ui", shadowColor: "#000", shadowBlur: 3 });
      pen.fillText(box.name, x, y - 4);
    }
    pen.restore();
  }

  #drawHandles(pen, box) {
    const [x, y, width, height] = this.#rectangle(box.corners_px, PADDING);
    const path = new Path2D();
    for (const left of [x, x + width]) for (const top of [y, y + height]) path.rect(left - 1.5, top - 1.5, 3, 3);
    outline(pen, path, "#fff", 3);
  }

  #drawCross(pen) {
    const [x, y] = this.toScreen(this.cross);
    outline(pen, new Path2D(`M${x - 18} ${y}h12m12 0h12M${x} ${y - 18}v12m0 12v12`), "#fff", 2);
  }
}

// Strokes a path over a dark rim, so that it shows on sunlit leaves too.
function outline(pen, path, colour, width) {
  for (const style of [{ strokeStyle: "#000a", lineWidth: width + 2 }, { strokeStyle: colour, lineWidth: width }]) {
    Object.assign(pen, style).stroke(path);
  }
}
