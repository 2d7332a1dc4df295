// The technician's page. Requests only update `state`, and `render` shows it, so no badge outlives its cause.
import { byId, element } from "/dom.js";
import { drawMap, targetAt } from "/map.js";
import { drawPicture, pointInFrame } from "/picture.js";

const PREVIEW_MS = 100;
const STATUS_MS = 1000;
const MAP_MS = 500;
const MAP_TARGETS = 300;
const EXPIRY_CHECK_MS = 200;
// A picture is taken down this long after it was asked for.
const EXPIRY_MS = 2500;
const TIMEOUT_MS = 3000;
const FULL_FRAME_TIMEOUT_MS = 60_000;
const SLOW_MS = 500;
const [MIN_SIDE_PX, MAX_SIDE_PX] = [240, 1024];
const ZOOM = 3;
const BEST_MS = 20_000;
const NO_CONNECTION = { title: "No connection", detail: "The device does not answer." };
const WAITING = { title: "Waiting", detail: "Waiting for a new picture." };

const state = {
  preview: null, // the picture on screen, with its decoded image and when it was asked for
  problem: WAITING, // why there is no picture
  status: null, // the last reply from /v1/status, or null if that request failed
  paused: null, // while paused: since when, and whether the full-size frame has arrived
  centre: { x: 0.5, y: 0.5 },
  sidePx: 640, // the largest picture that the link carries quickly
  sharpness: [], // recent readings
  map: null, // the last reply from /v1/targets, with when it was asked for
  mapView: "front",
  chosenId: null, // the target whose figures are shown
};

const pressed = (id) => byId(id).getAttribute("aria-pressed") === "true";
const view = () => ({ zoom: pressed("zoom") ? ZOOM : 1, centre: state.centre, labels: pressed("labels") });
const figure = (value, digits, unit = "") => (value == null ? "–" : value.toFixed(digits) + unit);
const sleep = (ms) => new Promise((wake) => setTimeout(wake, ms));

function list(id, rows) {
  const cells = Object.entries(rows).flatMap(([name, value]) => [element("dt", name), element("dd", value)]);
  byId(id).replaceChildren(...cells);
}

// Screen readers announce every write to a status or an alert, so unchanged text is left alone.
function setText(id, text) {
  if (byId(id).textContent !== text) byId(id).textContent = text;
  byId(id).hidden = !text;
}

function badge(id, text, tone = "") {
  setText(id, text);
  byId(id).className = `badge ${tone}`;
}

// Green is only for a recent, usable picture from a live source.
function renderBadges() {
  const { preview, status, paused } = state;
  const shownProblem = preview ? preview.problem : state.problem;
  const presentProblem = status ? status.problem : NO_CONNECTION;
  const problem = paused ? (presentProblem ?? shownProblem) : shownProblem;
  const live = !paused && !problem && preview.live;
  const notLive = status?.live === false ? `Not live: ${status.source}` : "";

  if (paused) badge("source", `Paused ${Math.floor((Date.now() - paused.at) / 1000)} s`);
  else badge("source", live ? "Live" : notLive, live ? "good" : "");
  if (problem) badge("state", problem.title, problem === WAITING ? "" : "bad");
  else badge("state", `${preview.detections.length} ${paused ? "in this frame" : "in view"}`, live ? "good" : "");
  setText("problem", problem?.detail ?? "");
}

// A dark or blank picture has no focus to measure.
function sharpnessOf(preview) {
  return preview && (!preview.problem || preview.problem.code === "blurred") ? preview.fitness.sharpness : null;
}

// The scale is fixed, so a blurred picture has a short bar. The square root spreads out the low readings.
function renderFocus() {
  const now = sharpnessOf(state.preview);
  const best = state.sharpness.length ? Math.max(...state.sharpness.map(({ value }) => value)) : null;
  const length = (value) => `${100 * Math.sqrt(value ?? 0)}%`;
  byId("sharpness").setAttribute("aria-valuenow", now ?? 0);
  byId("sharpness").classList.toggle("bad", Boolean(state.preview?.problem));
  byId("sharpness-now").style.width = length(now);
  byId("sharpness-best").style.left = length(best);
  byId("sharpness-best").hidden = best === null;
  setText("focus", `${figure(now, 3)}, best ${figure(best, 3)}`);
}

function renderExposure() {
  const { brightness, blown_share: blown } = state.preview?.fitness ?? {};
  list("exposure", { Brightness: figure(brightness, 0, " of 255"), "Blown out": figure(blown && blown * 100, 1, "%") });
  const counts = state.preview?.histogram ?? [];
  const bars = counts.map((count) => {
    const bar = element("div");
    bar.style.height = `${(100 * count) / Math.max(...counts)}%`;
    return bar;
  });
  byId("histogram").replaceChildren(...bars);
}

function renderDevice() {
  if (!state.status) return list("device", {});
  const { camera, rates, faults, model, temperature_c: temperature } = state.status;
  const search = state.preview?.search;
  list("device", {
    "Frame rate": figure(rates.fps, 1, " fps"),
    Latency: figure(rates.latency_ms, 0, " ms"),
    Temperature: figure(temperature, 0, " °C"),
    Source: camera.name,
    ...(camera.sensor && {
      Shutter: figure(camera.sensor.exposure_us / 1000, 1, " ms"),
      Gain: figure(camera.sensor.gain, 1),
    }),
    Model: model.name,
    ...(search && {
      "Smallest nut": figure(search.smallest_nut_px, 0, " px"),
      "Oldest search": figure(search.oldest_ms, 0, " ms"),
    }),
    Range: camera.calibrated ? "calibrated" : "no calibration",
  });
  const lines = faults.map((f) => `${new Date(f.last_at).toLocaleString()} ${f.detail} (×${f.count})`);
  byId("faults").replaceChildren(...(lines.length ? lines : ["None"]).map((line) => element("li", line)));
}

function targetFigures(target) {
  const mm = (metres) => figure(metres * 1000, 0, " mm");
  return {
    Nut: `#${target.id}, ${target.state}`,
    "x, y, z": `${Object.values(target.position_m).map((value) => value.toFixed(3)).join(", ")} m`,
    Deviation: mm(target.sd_m),
    Diameter: figure(target.diameter_mm, 0, " mm"),
    Visible: figure(target.visible_share * 100, 0, "%"),
    Sway: mm(target.sway_m),
    Attempts: String(target.attempts),
  };
}

// The map appears once a frame has had a pose. One that is not being kept up is dimmed, and says why.
function renderMap() {
  const { map } = state;
  byId("mapping").hidden = !map?.camera;
  if (!map?.camera) return;
  const problem = expired(map) ? NO_CONNECTION : map.problem;
  setText("map-problem", problem ? `Not up to date. ${problem.title}: ${problem.detail}` : "");
  const open = map.targets.filter((target) => target.state === "open").length;
  const all = map.targets.length === map.total;
  setText("map-count", all ? `${open} open of ${map.total}` : `${map.targets.length} shown of ${map.total}`);
  byId("map").classList.toggle("stale", Boolean(problem));
  drawMap(byId("map"), map, state.mapView, state.chosenId);
  const chosen = map.targets.find((target) => target.id === state.chosenId);
  list("target", chosen ? targetFigures(chosen) : {});
}

function render() {
  const { preview, paused } = state;
  if (preview) byId("stage").style.aspectRatio = preview.image.width / preview.image.height;
  const { boxes, labels } = drawPicture(byId("view"), preview, view());
  const crowded = pressed("labels") && labels < boxes;
  setText("crowding", crowded ? `${labels} of ${boxes} labels fit. Tap a nut, or zoom, to see others.` : "");
  byId("download").disabled = paused ? !paused.fullSize : !preview;
  byId("pause").disabled = !preview;
  renderBadges();
  renderFocus();
  renderExposure();
}

function takeDown(problem) {
  Object.assign(state, { preview: null, problem });
  render();
}

async function request(path, timeoutMs = TIMEOUT_MS) {
  const reply = await fetch(path, { signal: AbortSignal.timeout(timeoutMs) });
  if (reply.status === 401) location.reload();
  return reply;
}

// Returns { preview } or { problem }.
async function fetchPreview(query, timeoutMs) {
  const askedMs = performance.now();
  try {
    const reply = await request(`/v1/preview?${new URLSearchParams(query)}`, timeoutMs);
    const body = await reply.json();
    if (!reply.ok) return { problem: body };
    const picture = Object.assign(new Image(), { src: `data:image/jpeg;base64,${body.jpeg_base64}` });
    await picture.decode();
    return { preview: { ...body, picture, askedMs } };
  } catch {
    return { problem: NO_CONNECTION };
  }
}

const expired = (preview) => performance.now() - preview.askedMs > EXPIRY_MS;

// Asks for no more pixels than the screen shows, and for fewer while the link is slow.
async function refreshPreview() {
  if (state.paused) return;
  const { zoom, centre } = view();
  const screenPx = Math.max(byId("view").width, byId("view").height, MIN_SIDE_PX);
  const sidePx = Math.round(Math.min(state.sidePx, screenPx));
  const beganMs = performance.now();
  const { preview, problem } = await fetchPreview({ max_side_px: sidePx, zoom, centre_x: centre.x, centre_y: centre.y });
  const tookMs = performance.now() - beganMs;
  const growth = tookMs > SLOW_MS ? 0.7 : tookMs < SLOW_MS / 2 ? 1.2 : 1;
  state.sidePx = Math.min(Math.max(sidePx * growth, MIN_SIDE_PX), MAX_SIDE_PX);

  if (state.paused) return;
  if (!preview || expired(preview) || document.hidden) return takeDown(problem ?? WAITING);
  state.preview = preview;
  state.sharpness = state.sharpness.filter(({ atMs }) => preview.askedMs - atMs < BEST_MS);
  if (sharpnessOf(preview) !== null) state.sharpness.push({ atMs: preview.askedMs, value: sharpnessOf(preview) });
  render();
}

async function refreshStatus() {
  try {
    const reply = await request("/v1/status");
    state.status = reply.ok ? await reply.json() : null;
  } catch {
    state.status = null;
  }
  renderBadges();
  renderDevice();
}

async function refreshMap() {
  if (!state.status?.camera.calibrated && !state.map) return;
  const askedMs = performance.now();
  try {
    const reply = await request(`/v1/targets?allow_stale=true&limit=${MAP_TARGETS}`);
    if (reply.ok) state.map = { ...(await reply.json()), askedMs };
  } catch {
    // The last map stays, and is marked once it has expired.
  }
  renderMap();
}

// This runs by the clock, because a request to a device that hangs tells nothing until it times out.
function checkExpiry() {
  if (state.map && expired(state.map)) renderMap();
  if (state.paused) renderBadges();
  else if (state.preview && (expired(state.preview) || document.hidden)) takeDown(WAITING);
}

// One request at a time, and none from a hidden tab.
async function repeat(refresh, periodMs) {
  for (;;) {
    const due = sleep(periodMs);
    if (!document.hidden) await refresh();
    await due;
  }
}

// A pause fetches its frame at full size, to be zoomed into and saved.
async function togglePause() {
  const paused = (state.paused = pressed("pause") ? { at: Date.now(), fullSize: false } : null);
  if (!paused) return takeDown(WAITING);
  render();
  const { preview } = await fetchPreview({}, FULL_FRAME_TIMEOUT_MS);
  if (!preview || state.paused !== paused) return;
  state.preview = preview;
  paused.fullSize = true;
  render();
}

async function download() {
  const { preview, problem } = state.paused ? state : await fetchPreview({}, FULL_FRAME_TIMEOUT_MS);
  if (!preview) return alert(`The frame was not saved: ${problem.detail}`);
  const name = `walnut-${new Date().toISOString().replace(/\W/g, "").slice(0, 15)}-${preview.seq}.jpg`;
  Object.assign(element("a"), { href: preview.picture.src, download: name }).click();
}

for (const [id, changed] of Object.entries({ pause: togglePause, zoom: render, labels: render })) {
  byId(id).onclick = () => {
    byId(id).setAttribute("aria-pressed", !pressed(id));
    changed();
  };
}
byId("download").onclick = download;
byId("view").onclick = ({ offsetX, offsetY }) => {
  if (state.preview) state.centre = pointInFrame(byId("view"), state.preview.image, view(), offsetX, offsetY);
  render();
};
byId("map").onclick = ({ offsetX, offsetY }) => {
  state.chosenId = targetAt(byId("map"), state.map, state.mapView, offsetX, offsetY)?.id;
  renderMap();
};
for (const button of byId("map-views").children) {
  button.onclick = () => {
    for (const each of byId("map-views").children) each.setAttribute("aria-pressed", each === button);
    state.mapView = button.dataset.view;
    renderMap();
  };
}
addEventListener("resize", render);
addEventListener("resize", renderMap);
document.addEventListener("visibilitychange", checkExpiry);
setInterval(checkExpiry, EXPIRY_CHECK_MS);
render();
repeat(refreshPreview, PREVIEW_MS);
repeat(refreshStatus, STATUS_MS);
repeat(refreshMap, MAP_MS);
