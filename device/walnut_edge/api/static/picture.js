// Draws a preview on a canvas, with its boxes and as many labels as fit. Lengths are CSS pixels.

const FONT_PX = 12;
const LABEL_HEIGHT = 16;
const LABEL_PADDING = 3;
const LABEL_GAP = 3;
// Labels may hide at most this share of the picture.
const LABELLED_SHARE = 0.15;
const colour = (nut) => (nut.doubtful ? "#ffc94d" : "#ff5cf0");

// The part of the frame that a view shows. The daemon's `View.window` chooses the same part.
function windowOf({ width, height }, { zoom, centre }) {
  const [w, h] = [Math.ceil(width / zoom), Math.ceil(height / zoom)];
  const x = Math.min(Math.max(Math.round(width * centre.x - w / 2), 0), width - w);
  const y = Math.min(Math.max(Math.round(height * centre.y - h / 2), 0), height - h);
  return { x, y, w, h };
}

// How frame pixels map to the canvas, which may be wider or taller than the picture.
function layout(canvas, image, view) {
  const part = windowOf(image, view);
  const scale = Math.min(canvas.clientWidth / part.w, canvas.clientHeight / part.h);
  const [w, h] = [part.w * scale, part.h * scale];
  const bounds = { x: (canvas.clientWidth - w) / 2, y: (canvas.clientHeight - h) / 2, w, h };
  const toCanvas = ({ x1, y1, x2, y2 }) => ({
    x: bounds.x + (x1 - part.x) * scale,
    y: bounds.y + (y1 - part.y) * scale,
    w: (x2 - x1) * scale,
    h: (y2 - y1) * scale,
  });
  return { bounds, toCanvas, frame: toCanvas({ x1: 0, y1: 0, x2: image.width, y2: image.height }) };
}

// A point on the canvas, as shares of the frame's width and height.
export function pointInFrame(canvas, image, view, x, y) {
  const { frame } = layout(canvas, image, view);
  const share = (value) => Math.min(Math.max(value, 0), 1);
  return { x: share((x - frame.x) / frame.w), y: share((y - frame.y) / frame.h) };
}

const overlap = (a, b, gap = 0) =>
  a.x < b.x + b.w + gap && b.x < a.x + a.w + gap && a.y < b.y + b.h + gap && b.y < a.y + a.h + gap;

// Puts each label above or below its box, where it hides fewest others. It never touches another label.
function placeLabels(pen, marks, bounds) {
  const labels = [];
  let room = LABELLED_SHARE * bounds.w * bounds.h;
  for (const { nut, box } of marks) {
    const text = `#${nut.track_id}` + (nut.range_m == null ? "" : ` · ${nut.range_m.toFixed(2)} m`);
    const [w, h] = [pen.measureText(text).width + 2 * LABEL_PADDING, LABEL_HEIGHT];
    const x = Math.max(Math.min(box.x, bounds.x + bounds.w - w), bounds.x);
    const free = [box.y - h, box.y + box.h, Math.max(box.y, bounds.y)]
      .filter((y) => y >= bounds.y && y + h <= bounds.y + bounds.h)
      .slice(0, 2)
      .map((y) => ({ x, y, w, h, text, nut }))
      .filter((label) => !labels.some((other) => overlap(label, other, LABEL_GAP)));
    const hidden = (label) => marks.filter((other) => other.box !== box && overlap(label, other.box)).length;
    free.sort((a, b) => hidden(a) - hidden(b));
    if (free.length && (room -= w * h) >= 0) labels.push(free[0]);
  }
  return labels;
}

// Clears the canvas if there is no preview. Returns how many boxes and labels it drew.
export function drawPicture(canvas, preview, view) {
  canvas.width = canvas.clientWidth * devicePixelRatio;
  canvas.height = canvas.clientHeight * devicePixelRatio;
  if (!preview) return { boxes: 0, labels: 0 };
  const { bounds, toCanvas, frame } = layout(canvas, preview.image, view);
  const pen = canvas.getContext("2d");
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.rect(bounds.x, bounds.y, bounds.w, bounds.h);
  pen.clip();
  const sent = toCanvas(preview.window);
  pen.drawImage(preview.picture, sent.x, sent.y, sent.w, sent.h);

  const marks = (preview.detections ?? [])
    .map((nut) => ({ nut, box: toCanvas(nut.box) }))
    .filter(({ box }) => overlap(box, bounds));
  pen.lineWidth = 1.5;
  for (const { nut, box } of marks) {
    pen.strokeStyle = colour(nut);
    pen.strokeRect(box.x, box.y, box.w, box.h);
  }

  const [centreX, centreY] = [frame.x + frame.w * view.centre.x, frame.y + frame.h * view.centre.y];
  const distance = ({ box }) => Math.hypot(box.x + box.w / 2 - centreX, box.y + box.h / 2 - centreY);
  // The nut nearest the chosen point comes first. The rest go by id, so that labels do not flicker.
  marks.sort((a, b) => distance(a) - distance(b));
  const ordered = [...marks.slice(0, 1), ...marks.slice(1).sort((a, b) => a.nut.track_id - b.nut.track_id)];
  Object.assign(pen, { font: `600 ${FONT_PX}px system-ui, sans-serif`, textBaseline: "middle" });
  const labels = view.labels ? placeLabels(pen, ordered, bounds) : [];
  for (const { x, y, w, h, text, nut } of labels) {
    pen.fillStyle = colour(nut);
    pen.fillRect(x, y, w, h);
    pen.fillStyle = "#000";
    pen.fillText(text, x + LABEL_PADDING, y + h / 2 + 1);
  }
  return { boxes: marks.length, labels: labels.length };
}
