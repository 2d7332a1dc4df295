import { byId, element } from "/dom.js";

const PREVIEW_MS = 100;
const STATUS_MS = 1000;
const TIMEOUT_MS = 2000;
const ZOOM = 3;

let shown = null; // the preview on screen, with its decoded picture
let bestSharpness = 0;
const pressed = (id) => byId(id).getAttribute("aria-pressed") === "true";
const figure = (value, digits, unit = "") => (value == null ? "–" : value.toFixed(digits) + unit);
const sleep = (ms) => new Promise((wake) => setTimeout(wake, ms));

function list(id, rows) {
  const cells = Object.entries(rows).flatMap(([name, value]) => [element("dt", name), element("dd", value)]);
  byId(id).replaceChildren(...cells);
}

function badge(id, text, tone) {
  Object.assign(byId(id), { textContent: text, className: `badge ${tone}`, hidden: false });
}

function draw() {
  const canvas = byId("view");
  const pen = canvas.getContext("2d");
  byId("download").disabled = !shown;
  if (!shown) return pen.clearRect(0, 0, canvas.width, canvas.height);
  const { width, height } = shown.image;
  canvas.width = canvas.clientWidth * devicePixelRatio;
  canvas.height = (canvas.width * height) / width;
  const scale = (canvas.width / width) * (pressed("zoom") ? ZOOM : 1);
  const [left, top] = [(canvas.width - width * scale) / 2, (canvas.height - height * scale) / 2];
  pen.drawImage(shown.picture, left, top, width * scale, height * scale);

  const line = (canvas.clientWidth < 500 ? 9 : 13) * devicePixelRatio;
  pen.font = `600 ${line}px system-ui, sans-serif`;
  pen.textBaseline = "bottom";
  pen.lineJoin = "round";
  const nuts = pressed("zoom") ? [] : (shown.detections ?? []);
  const placed = nuts.map((nut) => [nut, nut.box.x1 * scale, nut.box.y1 * scale]);
  pen.lineWidth = line / 6;
  for (const [{ box, doubtful }, x, y] of placed) {
    pen.strokeStyle = doubtful ? "#ffc94d" : "#ff5cf0";
    pen.strokeRect(x, y, (box.x2 - box.x1) * scale, (box.y2 - box.y1) * scale);
  }
  Object.assign(pen, { strokeStyle: "#000", fillStyle: "#fff", lineWidth: line / 4 });
  for (const [nut, x, y] of placed) {
    const labels = [[`#${nut.track_id}`, y], [figure(nut.range_m, 2, " m"), nut.box.y2 * scale + line * 1.2]];
    for (const [text, baseline] of labels.slice(0, nut.range_m == null ? 1 : 2)) {
      const at = [Math.min(x, canvas.width - pen.measureText(text).width), Math.min(Math.max(baseline, line), canvas.height)];
      pen.strokeText(text, ...at);
      pen.fillText(text, ...at);
    }
  }
}

// An old picture is taken down, so that it is never mistaken for the present.
function show(preview, problem) {
  shown = preview;
  draw();
  Object.assign(byId("problem"), { hidden: !problem, textContent: problem?.detail ?? "" });
  if (problem) badge("state", problem.title, "bad");
  else badge("state", `${preview.detections.length} in view`, "good");

  const { sharpness, brightness, blown_share: blown } = preview?.fitness ?? {};
  bestSharpness = Math.max(bestSharpness, sharpness ?? 0);
  byId("sharpness").value = sharpness / bestSharpness || 0;
  list("focus", { Sharpness: figure(sharpness, 3), "Best so far": figure(bestSharpness, 3) });
  list("exposure", {
    Brightness: figure(brightness, 0, " of 255"),
    "Blown out": figure(blown && blown * 100, 1, "%"),
  });
  const counts = preview?.histogram ?? [];
  const bars = counts.map((count) => {
    const bar = element("div");
    bar.style.height = `${(100 * count) / Math.max(...counts)}%`;
    return bar;
  });
  byId("histogram").replaceChildren(...bars);
}

async function get(path) {
  const reply = await fetch(path, { signal: AbortSignal.timeout(TIMEOUT_MS) });
  if (reply.status === 401) location.reload();
  return [reply.ok, await reply.json()];
}

async function refreshPreview() {
  if (pressed("pause")) return;
  const [ok, preview] = await get("/v1/preview");
  if (ok) {
    preview.picture = Object.assign(new Image(), { src: `data:image/jpeg;base64,${preview.jpeg_base64}` });
    await preview.picture.decode();
  }
  if (!pressed("pause")) show(ok ? preview : null, ok ? preview.problem : preview);
}

async function refreshStatus() {
  const [ok, status] = await get("/v1/status");
  if (!ok) return;
  const { camera, rates, faults } = status;
  badge("source", status.live ? "Live" : `Not live: ${status.source}`, status.live ? "good" : "");
  list("device", {
    "Frame rate": figure(rates.fps, 1, " fps"),
    Latency: figure(rates.latency_ms, 0, " ms"),
    Temperature: figure(status.temperature_c, 0, " °C"),
    Source: camera.name,
    ...(camera.sensor && {
      Shutter: figure(camera.sensor.exposure_us / 1000, 1, " ms"),
      Gain: figure(camera.sensor.gain, 1),
    }),
    Model: status.model.name,
    Range: camera.calibrated ? "calibrated" : "no calibration",
  });
  const lines = faults.map((f) => `${new Date(f.last_at).toLocaleString()} ${f.detail} (×${f.count})`);
  byId("faults").replaceChildren(...(lines.length ? lines : ["None"]).map((line) => element("li", line)));
}

// One request at a time, and none from a hidden tab.
async function repeat(refresh, periodMs) {
  for (;;) {
    const due = sleep(periodMs);
    if (!document.hidden) {
      await refresh().catch(() => {
        if (!pressed("pause")) show(null, { title: "No connection", detail: "The device does not answer." });
        list("device", {});
        byId("source").hidden = true;
      });
    }
    await due;
  }
}

for (const id of ["pause", "zoom"]) {
  byId(id).onclick = () => {
    byId(id).setAttribute("aria-pressed", !pressed(id));
    if (pressed("pause")) badge("state", "Paused", "");
    draw();
  };
}
byId("download").onclick = () => {
  const name = `walnut-${new Date().toISOString().replace(/\W/g, "").slice(0, 15)}-${shown.seq}.jpg`;
  Object.assign(element("a"), { href: shown.picture.src, download: name }).click();
};
repeat(refreshPreview, PREVIEW_MS);
repeat(refreshStatus, STATUS_MS);
