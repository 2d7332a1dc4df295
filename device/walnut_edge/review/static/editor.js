// What a person can do to the boxes of the tile on the stage, whether by pointer, key or button.
import { around, boxAt, centre, clamp, holds, isFruit, placed, sides, usualSidePx, visibleBoxes, withChanges } from "./boxes.js";

const READING_ROWS = 6; // N goes through the boxes in this many rows, left to right.

export class Editor {
  // `save(changes)` is called after each change, and `onPick()` whenever the picked box is another.
  constructor(stage, save, onPick) {
    Object.assign(this, { stage, save, onPick });
  }

  newBox() {
    const { picked, tile } = this.stage;
    return { name: picked?.name ?? tile.classes[0], score: null, tags: [] };
  }

  pick(box) {
    if (box) this.stage.cross = null;
    this.stage.picked = box;
    this.stage.draw();
    this.onPick();
  }

  change(before, after) {
    if (JSON.stringify(before) === JSON.stringify(after)) return;
    const changes = [{ before, after }];
    this.stage.tile.boxes = withChanges(this.stage.tile.boxes, changes);
    this.pick(after);
    this.save(changes);
  }

  add(point) {
    const side = usualSidePx(this.stage.tile);
    this.change(null, placed(this.stage.tile, this.newBox(), around(point, [side, side])));
  }

  accept(box) {
    this.change(box, { ...box, status: "accepted" });
  }

  // A model's box is kept as rejected, since its mistake is worth learning from. So is one in a picture that
  // was labelled before, so that a stray tap shows. A box drawn here is just removed.
  reject(box) {
    const isDrawn = box.score === null && this.stage.tile.threshold !== null;
    this.change(box, isDrawn ? null : { ...box, status: "rejected" });
  }

  toggle(box) {
    if (isFruit(this.stage.tile, box)) this.reject(box);
    else this.accept(box);
  }

  resize(box, [across, down]) {
    const [width, height] = sides(box.corners_px);
    this.change(box, placed(this.stage.tile, box, around(centre(box.corners_px), [width * across, height * down])));
  }

  pickNext(step) {
    const { tile, picked } = this.stage;
    const rowPx = sides(tile.window_px)[1] / READING_ROWS;
    const row = (box) => Math.floor((centre(box.corners_px)[1] - tile.window_px[1]) / rowPx);
    const boxes = visibleBoxes(tile).filter((box) => holds(tile.window_px, centre(box.corners_px)));
    boxes.sort((a, b) => row(a) - row(b) || a.corners_px[0] - b.corners_px[0]);
    const from = boxes.indexOf(picked);
    const next = boxes.at(from < 0 ? Math.min(step, 0) : (from + step) % boxes.length);
    if (!next) return;
    this.pick(next);
    this.stage.reveal(centre(next.corners_px));
  }

  // Lets go of the picked box, and leaves the cross where it was.
  letGo() {
    if (this.stage.picked) this.stage.cross = centre(this.stage.picked.corners_px);
    this.pick(null);
  }

  arrow(direction, isShifted) {
    const { stage } = this;
    const { picked, tile } = stage;
    if (picked && isShifted) return this.resize(picked, direction.map((sign) => 1.1 ** sign));
    if (picked) {
      const stepPx = Math.min(...sides(picked.corners_px)) / 10;
      const corners = picked.corners_px.map((value, index) => value + stepPx * direction[index % 2]);
      return this.change(picked, placed(tile, picked, corners));
    }
    const stepPx = (isShifted ? 48 : 6) / stage.scale;
    stage.cross = (stage.cross ?? stage.middle).map((value, axis) =>
      clamp(value + stepPx * direction[axis], tile.shown_px[axis], tile.shown_px[axis + 2] - 1));
    stage.reveal(stage.cross);
    stage.draw();
  }

  tapByKey() {
    const { picked, cross, tile } = this.stage;
    const box = picked ?? (cross && boxAt(tile, cross, 0));
    if (box) this.toggle(box);
    else if (cross) this.add(cross);
  }
}
