// A close-up of each box, the most doubtful first. A nut of a few pixels is easier to judge, and to tap, here.
import { centre, holds, isFruit, kind, sides, visibleBoxes } from "./boxes.js";
import { element } from "./dom.js";

const SIDE_PX = 128;
const CONTEXT = 3; // A close-up is this many boxes wide.
const MOST = 120;

export class CloseUps {
  #drawn = null; // the array of boxes that the close-ups show
  #picture = null;
  #boxes = [];

  constructor(list, stage, editor) {
    Object.assign(this, { list, stage, editor });
  }

  update() {
    const { tile, picture, picked } = this.stage;
    if (picture !== this.#picture) this.list.scrollTo(0, 0);
    if (tile?.boxes !== this.#drawn) {
      [this.#drawn, this.#picture] = [tile?.boxes, picture];
      this.#boxes = tile ? inOrderOfDoubt(tile).slice(0, MOST) : [];
      // Buttons are reused, so that one keeps the keyboard's focus and a press that is under way.
      while (this.list.children.length > this.#boxes.length) this.list.lastChild.remove();
      while (this.list.children.length < this.#boxes.length) this.list.append(this.#button(this.list.children.length));
      this.#boxes.forEach((box, index) => this.#draw(this.list.children[index], box));
    }
    this.#boxes.forEach((box, index) => this.list.children[index].classList.toggle("picked", box === picked));
  }

  #button(index) {
    const button = element("button", Object.assign(element("canvas"), { width: SIDE_PX, height: SIDE_PX }));
    button.ariaLabel = `Box ${index + 1} is a nut`;
    button.addEventListener("click", (event) => {
      if (event.detail) this.stage.canvas.focus();
      this.editor.toggle(this.#boxes[index]);
    });
    button.addEventListener("pointerenter", (event) => event.pointerType === "mouse" && this.editor.pick(this.#boxes[index]));
    return button;
  }

  #draw(button, box) {
    const { tile, picture } = this.stage;
    button.className = kind(tile, box);
    button.ariaPressed = String(isFruit(tile, box));
    const pen = button.firstChild.getContext("2d");
    const scale = SIDE_PX / (CONTEXT * Math.max(...sides(box.corners_px)));
    const place = (corners) => [
      ...centre(box.corners_px).map((middle, axis) => (corners[axis] - middle) * scale + SIDE_PX / 2),
      ...sides(corners).map((side) => side * scale),
    ];
    pen.clearRect(0, 0, SIDE_PX, SIDE_PX);
    pen.drawImage(picture, ...place(tile.shown_px));
    Object.assign(pen, { strokeStyle: "#fff9", lineWidth: 1.5 }).strokeRect(...place(box.corners_px));
  }
}

// The order goes by the model's score, which no edit changes, so a close-up stays under the finger.
function inOrderOfDoubt(tile) {
  const sureness = ({ score }) => (score === null ? 2 : Math.abs(score - (tile.threshold ?? 1)));
  const boxes = visibleBoxes(tile).filter((box) => holds(tile.window_px, centre(box.corners_px)));
  return boxes.sort((a, b) => sureness(a) - sureness(b));
}
