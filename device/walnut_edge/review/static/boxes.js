// What a box means, and its geometry. A box is never changed in place. Places are in the picture's pixels.

const MIN_SIDE_PX = 2;

export const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
export const centre = ([x1, y1, x2, y2]) => [(x1 + x2) / 2, (y1 + y2) / 2];
export const sides = ([x1, y1, x2, y2]) => [x2 - x1, y2 - y1];
export const around = ([x, y], [width, height]) => [x - width / 2, y - height / 2, x + width / 2, y + height / 2];
export const distance = (a, b) => Math.hypot(a[0] - b[0], a[1] - b[1]);
export const holds = ([x1, y1, x2, y2], [x, y]) => x1 <= x && x < x2 && y1 <= y && y < y2;
export const isSame = (a, b) => a.status === b.status && String(a.corners_px) === String(b.corners_px);

export function isFruit(tile, box) {
  if (box.status !== "proposed") return box.status === "accepted";
  return tile.threshold !== null && box.score >= tile.threshold;
}

// Names the look of a box, which is also its colour in the style sheet.
export const kind = (tile, box) => (box.status !== "proposed" ? box.status : isFruit(tile, box) ? "fruit" : "candidate");

// Leaves out the faintest boxes, and each that the model does not count and that only repeats a better one.
export function visibleBoxes(tile) {
  const boxes = tile.boxes.filter((box) => isFruit(tile, box) || box.score === null || box.score >= tile.shown_from);
  const repeats = (box, other) =>
    other.score > box.score && holds(other.corners_px, centre(box.corners_px)) && holds(box.corners_px, centre(other.corners_px));
  const isRepeat = (box) => !isFruit(tile, box) && box.score < tile.threshold && boxes.some((other) => repeats(box, other));
  return boxes.filter((box) => !isRepeat(box));
}

// Returns the box accepted at these corners: put in order, kept in view, and rounded as the server rounds.
export function placed(tile, box, [xa, ya, xb, yb]) {
  const span = (a, b, axis) => {
    const [low, high] = [tile.shown_px[axis], tile.shown_px[axis + 2]];
    // A large box may overhang what is shown, but its centre stays in view, or it would be out of reach.
    const shift = clamp((a + b) / 2, low + 1, high - 1) - (a + b) / 2;
    const start = clamp(Math.min(a, b) + shift, 0, Math.max(tile.size_px[axis] - MIN_SIDE_PX, 0));
    return [start, clamp(Math.max(a, b) + shift, start + MIN_SIDE_PX, tile.size_px[axis])];
  };
  const [[x1, x2], [y1, y2]] = [span(xa, xb, 0), span(ya, yb, 1)];
  return { ...box, status: "accepted", corners_px: [x1, y1, x2, y2].map((value) => Math.round(value * 100) / 100) };
}

// Returns the side for a new box: that of the last one drawn here, or else the median of the tile's fruit.
export function usualSidePx(tile) {
  const fruit = tile.boxes.filter((box) => isFruit(tile, box));
  const side = (box) => sides(box.corners_px).reduce((width, height) => (width + height) / 2);
  const drawn = tile.threshold !== null && fruit.findLast((box) => box.score === null);
  if (drawn) return side(drawn);
  return fruit.map(side).sort((a, b) => a - b)[fruit.length >> 1] ?? tile.fruit_px;
}

// Returns the box that a tap at this point means. A box narrower than `reachPx` is hit as if it were that wide.
export function boxAt(tile, point, reachPx) {
  const away = (box) => distance(centre(box.corners_px), point);
  const isHit = (box) => {
    // Only the middle of a large box that is no fruit counts, so that a nut inside it can still be added.
    const most = isFruit(tile, box) ? Infinity : 2 * tile.fruit_px;
    const reach = sides(box.corners_px).map((side) => Math.max(Math.min(side, most), reachPx));
    return holds(around(centre(box.corners_px), reach), point);
  };
  return visibleBoxes(tile).filter(isHit).sort((a, b) => away(a) - away(b))[0] ?? null;
}

// Applies changes as the server will, so that the page need not wait for the disk.
export function withChanges(boxes, changes) {
  for (const { before, after } of changes) {
    const row = before ? boxes.findIndex((box) => isSame(box, before)) : boxes.length;
    if (row >= 0) boxes = [...boxes.slice(0, row), ...(after ? [after] : []), ...boxes.slice(row + 1)];
  }
  return boxes;
}
