// Draws the map of targets on a canvas, as seen along one axis of the robot's base frame. Lengths are CSS pixels.

const AXES = ["x", "y", "z"];
// Each view's rightward and upward axis, and whether the first is reversed. They suit x forward, y left and z up.
const VIEWS = {
  front: { across: 1, up: 2, sign: -1 },
  top: { across: 1, up: 0, sign: -1 },
  side: { across: 0, up: 2, sign: 1 },
};
const STATE_COLOURS = { open: "#8fdc6a", failed: "#ffc94d", missing: "#ff8a7a", picked: "#7d8a78" };
const INK = "#eef3ea";
const MARGIN = 24;
const MIN_SPAN_M = 0.4;
const MIN_RADIUS = 2.5;
const LABELLED_RADIUS = 6;
const TAP_REACH = 24;
const REGION_SDS = 2.45; // holds 95% in two dimensions

const pointOf = (target) => AXES.map((axis) => target.position_m[axis]);

// How metres map to the canvas, so that every target and the camera fit.
function layout(canvas, map, view) {
  const points = [...map.targets.map(pointOf), ...(map.camera ? [map.camera.translation_m] : [])];
  const extent = (axis) => {
    const values = points.map((point) => point[axis]);
    const [low, high] = [Math.min(...values), Math.max(...values)];
    return { middle: (low + high) / 2, span: Math.max(high - low, MIN_SPAN_M) };
  };
  const [across, up] = [extent(view.across), extent(view.up)];
  const { clientWidth: width, clientHeight: height } = canvas;
  const scale = Math.min((width - 2 * MARGIN) / across.span, (height - 2 * MARGIN) / up.span);
  const toCanvas = (point) => [
    width / 2 + view.sign * (point[view.across] - across.middle) * scale,
    height / 2 - (point[view.up] - up.middle) * scale,
  ];
  return { scale, toCanvas };
}

// The target nearest to a point on the canvas, or undefined if none is within a finger's reach.
export function targetAt(canvas, map, viewName, x, y) {
  const { toCanvas } = layout(canvas, map, VIEWS[viewName]);
  const distance = (target) => {
    const [targetX, targetY] = toCanvas(pointOf(target));
    return Math.hypot(targetX - x, targetY - y);
  };
  return map.targets.filter((target) => distance(target) < TAP_REACH).sort((a, b) => distance(a) - distance(b))[0];
}

function strokeRegion(pen, [x, y], covariance, view, scale) {
  const [xx, yy] = [covariance[view.across][view.across], covariance[view.up][view.up]];
  const xy = -view.sign * covariance[view.across][view.up];
  const [mean, spread] = [(xx + yy) / 2, Math.hypot((xx - yy) / 2, xy)];
  const radius = (variance) => REGION_SDS * scale * Math.sqrt(Math.max(variance, 0));
  pen.beginPath();
  pen.ellipse(x, y, radius(mean + spread), radius(mean - spread), Math.atan2(2 * xy, xx - yy) / 2, 0, 2 * Math.PI);
  pen.stroke();
}

function drawTarget(pen, target, view, { scale, toCanvas }, chosen) {
  const [x, y] = toCanvas(pointOf(target));
  const radius = Math.max((scale * target.diameter_mm) / 2000, MIN_RADIUS);
  const present = target.state === "open" || target.state === "failed";
  pen.fillStyle = pen.strokeStyle = STATE_COLOURS[target.state];
  pen.lineWidth = 1;
  if (present) strokeRegion(pen, [x, y], target.covariance_m2, view, scale);
  pen.beginPath();
  pen.arc(x, y, radius, 0, 2 * Math.PI);
  if (present) pen.fill();
  if (chosen) pen.strokeStyle = INK;
  pen.lineWidth = chosen ? 3 : 1.5;
  pen.stroke();
  if (present) pen.fillStyle = "#000";
  if (radius >= LABELLED_RADIUS) pen.fillText(target.id, x, y + 1, 2 * radius);
}

// A dot, with a line along the optical axis.
function drawCamera(pen, { translation_m: origin, rotation_xyzw: [x, y, z, w] }, { scale, toCanvas }) {
  const forward = [2 * (x * z + y * w), 2 * (y * z - x * w), 1 - 2 * (x * x + y * y)];
  Object.assign(pen, { fillStyle: INK, strokeStyle: INK, lineWidth: 2 });
  pen.beginPath();
  pen.arc(...toCanvas(origin), 4, 0, 2 * Math.PI);
  pen.fill();
  pen.beginPath();
  pen.moveTo(...toCanvas(origin));
  pen.lineTo(...toCanvas(origin.map((value, axis) => value + (forward[axis] * MARGIN) / scale)));
  pen.stroke();
}

function drawScale(pen, canvas, view, scale) {
  const lengthM = 10 ** Math.floor(Math.log10(canvas.clientWidth / 3 / scale));
  const y = canvas.clientHeight - 9;
  Object.assign(pen, { fillStyle: INK, textAlign: "left" });
  pen.fillRect(6, y - 1, lengthM * scale, 2);
  pen.fillText(lengthM < 1 ? `${Math.round(lengthM * 100)} cm` : `${lengthM} m`, 12 + lengthM * scale, y);
  pen.textAlign = "right";
  pen.fillText(`${AXES[view.across]} ${view.sign > 0 ? "→" : "←"}  ${AXES[view.up]} ↑`, canvas.clientWidth - 6, y);
}

export function drawMap(canvas, map, viewName, chosenId) {
  canvas.width = canvas.clientWidth * devicePixelRatio;
  canvas.height = canvas.clientHeight * devicePixelRatio;
  const view = VIEWS[viewName];
  const placing = layout(canvas, map, view);
  const pen = canvas.getContext("2d");
  pen.scale(devicePixelRatio, devicePixelRatio);
  Object.assign(pen, { font: "600 11px system-ui, sans-serif", textAlign: "center", textBaseline: "middle" });
  // Open targets are listed first, and are drawn last so that they are on top.
  for (const target of [...map.targets].reverse()) drawTarget(pen, target, view, placing, target.id === chosenId);
  if (map.camera) drawCamera(pen, map.camera, placing);
  drawScale(pen, canvas, view, placing.scale);
}
