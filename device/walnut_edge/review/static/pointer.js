// Turns a mouse's, a pen's and fingers' gestures into taps, drags, pans and zooms.
import { boxAt, centre, distance, holds, placed } from "./boxes.js";

// In screen pixels: how far a tap may slip, the narrowest target, and how near a corner resizes.
const MOUSE = { slip: 4, reach: 10, corner: 9 };
const FINGER = { slip: 8, reach: 22, corner: 20 };
const MIN_DRAWN = 8; // A drag that draws less than this was a click that slipped.

export function watchPointers(stage, editor) {
  const { canvas } = stage;
  const spots = new Map(); // of each pointer that is down
  let gesture = null;

  function spotOf(event) {
    const { left, top } = canvas.getBoundingClientRect();
    return [event.clientX - left, event.clientY - top];
  }

  // Returns the indices in `corners_px` of the picked box's corner at this spot, if one is there.
  function cornerAt(spot, within) {
    if (!stage.picked) return undefined;
    const corners = stage.picked.corners_px;
    const away = (indices) => distance(spot, stage.toScreen(indices.map((index) => corners[index])));
    const [nearest] = [[0, 1], [2, 1], [0, 3], [2, 3]].sort((a, b) => away(a) - away(b));
    return away(nearest) < Math.min(within, distance(spot, stage.toScreen(centre(corners)))) ? nearest : undefined;
  }

  function begin(event, spot) {
    const sizes = event.pointerType === "touch" ? FINGER : MOUSE;
    const point = stage.toPicture(spot);
    const base = { tile: stage.tile, spot, point, sizes, isDragging: false };
    if (event.button !== 0 || stage.hidesBoxes) return { ...base, drag: "pan", isInert: true };
    const hit = event.shiftKey ? null : boxAt(stage.tile, point, sizes.reach / stage.scale);
    const corner = cornerAt(spot, sizes.corner);
    if (corner) return { ...base, hit, drag: "resize", box: stage.picked, corner };
    // A finger that pans often starts on a box, so it moves only the box that is picked.
    if (hit && (sizes === MOUSE || hit === stage.picked || stage.zoom === 1)) return { ...base, hit, drag: "move", box: hit };
    return { ...base, hit, drag: sizes === FINGER ? "pan" : "draw", box: null };
  }

  function dragTo(spot) {
    const { drag, box, corner, point } = gesture;
    if (drag === "pan") return stage.moveView(point, spot);
    const now = stage.toPicture(spot);
    const moved = (value, index) => value + (drag === "move" || corner.includes(index) ? now[index % 2] - point[index % 2] : 0);
    const corners = box ? box.corners_px.map(moved) : [...point, ...now];
    stage.dragged = { before: box, after: placed(stage.tile, box ?? editor.newBox(), corners) };
    stage.draw();
  }

  function hover(spot) {
    const hit = boxAt(stage.tile, stage.toPicture(spot), MOUSE.reach / stage.scale);
    const corner = cornerAt(spot, MOUSE.corner);
    const diagonal = corner && (corner[1] - corner[0] === 1 ? "nwse-resize" : "nesw-resize");
    canvas.style.cursor = diagonal ?? (hit ? "pointer" : "");
    if (hit && !corner && hit !== stage.picked) editor.pick(hit);
  }

  canvas.addEventListener("pointerdown", (event) => {
    if (!stage.tile) return;
    canvas.setPointerCapture(event.pointerId);
    spots.set(event.pointerId, spotOf(event));
    // A second finger makes it a pinch, and abandons whatever the first was doing.
    gesture = spots.size === 1 ? begin(event, spotOf(event)) : null;
    stage.dragged = null;
  });

  canvas.addEventListener("pointermove", (event) => {
    if (!stage.tile) return;
    if (gesture?.tile !== stage.tile) gesture = null;
    const spot = spotOf(event);
    if (!spots.has(event.pointerId)) return hover(spot);
    const before = [...spots.values()];
    spots.set(event.pointerId, spot);
    if (spots.size === 2) {
      const after = [...spots.values()];
      const factor = distance(...after) / Math.max(distance(...before), 1);
      stage.moveView(stage.toPicture(centre(before.flat())), centre(after.flat()), factor);
    } else if (gesture && (gesture.isDragging ||= distance(spot, gesture.spot) > gesture.sizes.slip)) dragTo(spot);
  });

  function end(event) {
    const [ended, dragged] = [gesture, stage.dragged];
    spots.delete(event.pointerId);
    gesture = stage.dragged = null;
    stage.draw();
    if (!ended || ended.tile !== stage.tile || ended.isInert || event.type === "pointercancel") return;
    const slipped = ended.drag === "draw" && distance(spotOf(event), ended.spot) < MIN_DRAWN;
    if (!ended.isDragging || slipped) {
      if (ended.hit) editor.toggle(ended.hit);
      else if (holds(stage.tile.shown_px, ended.point)) editor.add(ended.point);
    } else if (dragged) editor.change(dragged.before, dragged.after);
  }
  canvas.addEventListener("pointerup", end);
  canvas.addEventListener("pointercancel", end);
  canvas.addEventListener("contextmenu", (event) => event.preventDefault());
  canvas.addEventListener("wheel", (event) => {
    event.preventDefault();
    if (stage.tile) stage.moveView(stage.toPicture(spotOf(event)), spotOf(event), Math.exp(-event.deltaY / 400));
  }, { passive: false });
}
