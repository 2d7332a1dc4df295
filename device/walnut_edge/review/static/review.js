// The review page: which tile is shown, the history of edits, and the buttons and keys.
import { centre, holds, isFruit, isSame } from "./boxes.js";
import { CloseUps } from "./closeups.js";
import { byId, element } from "./dom.js";
import { Editor } from "./editor.js";
import { watchPointers } from "./pointer.js";
import { Refusal, Server, pause } from "./server.js";
import { Stage } from "./stage.js";

const ROUND_TILES = 20; // about ten minutes' work
const KEPT_STEPS = 100; // of the history, across a reload
const POLL_MS = 300;
const MESSAGE_MS = 6000;

const stage = new Stage(byId("stage"));
const server = new Server(showState, (error) => say(error.message, true));
const editor = new Editor(stage, (changes) => save(stage.tile.id, { changes }), showState);
const closeUps = new CloseUps(byId("closeups"), stage, editor);
// An undo or a redo is { id, edit }, and `visited` has the ids of earlier tiles. They outlast a reload.
const { undos = [], redos = [], visited = [] } = JSON.parse(sessionStorage.getItem("history") ?? "{}");
let progress = null;
let isLeaving = false; // The tile is on its way out, so a second press must not check the next one unseen.
let message = null;
let messageTimer = 0;

function say(text, isBad = false) {
  message = text && { text, isBad };
  clearTimeout(messageTimer);
  messageTimer = setTimeout(() => say(null), MESSAGE_MS);
  showState();
}

const counted = (number, noun) => `${number} ${noun}${number === 1 ? "" : "s"}`;

function showState() {
  const { tile, picked } = stage;
  const [state, look] = server.unsaved
    ? (server.trouble ? ["Not saved yet", "bad"] : ["Saving", ""])
    : (server.trouble ? ["Offline", "bad"] : ["Saved", "good"]);
  Object.assign(byId("saved"), { textContent: state, className: `badge ${look}` });
  const shown = server.trouble ? { text: server.trouble, isBad: true } : message;
  Object.assign(byId("message"), { hidden: !shown, textContent: shown?.text ?? "", className: shown?.isBad ? "bad" : "" });
  byId("empty").hidden = Boolean(tile);
  for (const id of ["accept", "reject", "smaller", "larger", "class"]) byId(id).disabled = !picked;
  for (const id of ["done", "skip", "hide", "zoom"]) byId(id).disabled = !tile || isLeaving;
  byId("undo").disabled = !undos.length && !server.unsaved;
  byId("redo").disabled = !redos.length;
  byId("back").disabled = !visited.length;
  byId("hide").ariaPressed = String(stage.hidesBoxes);
  byId("zoom").ariaPressed = String(stage.zoom > 1);
  closeUps.update();
  if (picked) byId("class").value = picked.name;
  const nuts = tile?.boxes.filter((box) => isFruit(tile, box) && holds(tile.window_px, centre(box.corners_px)));
  byId("where").textContent = tile ? `${counted(nuts.length, "nut")}${tile.is_checked ? ", checked" : ""} · ${tile.picture}` : "";
}

function showProgress(latest) {
  progress = latest;
  const { checked_tiles: checked, waiting_tiles: waiting, unscanned_pictures: unscanned, unreadable } = progress;
  const inRound = checked % ROUND_TILES || Math.min(checked, ROUND_TILES);
  Object.assign(byId("round"), { max: unscanned ? ROUND_TILES : Math.min(ROUND_TILES, inRound + waiting) || 1, value: inRound });
  const more = unscanned ? `, and ${counted(unscanned, "picture")} to scan` : "";
  byId("count").textContent = `${counted(checked, "tile")} checked · ${waiting} left${more}`;
  const list = byId("unreadable");
  list.hidden = !unreadable.length;
  list.firstChild.textContent = `${counted(unreadable.length, "picture")} could not be read`;
  list.lastChild.replaceChildren(...unreadable.map((cause) => element("li", cause)));
}

const nextStep = () => `To teach a model, run walnut adapt on ${progress.folder}`;

// Shows the server's state of a tile. The one already on the stage keeps its zoom and its picked box.
async function showTile(tile) {
  if (tile.id === stage.tile?.id) {
    const find = (old) => (old && tile.boxes.find((box) => isSame(box, old))) ?? null;
    Object.assign(stage.tile, { boxes: tile.boxes, is_checked: tile.is_checked });
    return editor.pick(find(stage.picked));
  }
  stage.show(tile, await server.picture(tile));
  history.replaceState(null, "", `#${tile.id}`);
  byId("class").hidden = tile.classes.length < 2;
  byId("class").replaceChildren(...tile.classes.map((name) => new Option(name, name)));
  showState();
}

async function openTile(id) {
  const reply = await server.tile(id);
  showProgress(reply.progress);
  await showTile(reply.tile);
}

// Shows the most doubtful tile that is left. While a model is still scanning, it asks again shortly.
async function openNext() {
  const reply = await server.next();
  showProgress(reply.progress);
  try {
    if (reply.tile) return await showTile(reply.tile);
  } catch (error) {
    if (!(error instanceof Refusal)) throw error;
    return openNext(); // The server has dropped that picture, and lists it as unreadable.
  }
  stage.show(null, null);
  history.replaceState(null, "", location.pathname);
  const finished = progress.checked_tiles ? `Every tile is checked. ${nextStep()}` : "No picture here could be read.";
  byId("empty").textContent = progress.unscanned_pictures ? "Looking for walnuts…" : finished;
  showState();
  if (progress.unscanned_pictures) pause(POLL_MS).then(() => server.inTurn(() => stage.tile || openNext()));
}

// Sends an edit, keeps its inverse on a stack, and returns the server's reply.
async function send(id, edit, stack) {
  const reply = await server.edit(id, edit);
  showProgress(reply.progress);
  if (reply.conflict) say(reply.conflict, true);
  else if (reply.undo.changes.length || reply.undo.checked !== null) stack.push({ id, edit: reply.undo });
  return reply;
}

function save(id, edit) {
  redos.length = 0;
  server.saveInTurn(async () => {
    const reply = await send(id, edit, undos).catch((error) => {
      say(`That change was not saved. ${error.message}`, true);
      return server.tile(id);
    });
    // While later edits wait their turn, the stage is ahead of this reply.
    if (server.unsaved === 1 && id === stage.tile?.id) await showTile(reply.tile);
  });
}

function takeBack(from, onto) {
  server.saveInTurn(async () => {
    const last = from.pop();
    if (last) await showTile((await send(last.id, last.edit, onto)).tile);
  });
}

function leave(isChecked) {
  if (!stage.tile || isLeaving) return;
  const { id } = stage.tile;
  const checkedBefore = progress.checked_tiles;
  isLeaving = true;
  if (isChecked) save(id, { checked: true });
  showState();
  server.inTurn(async () => {
    const checked = progress.checked_tiles;
    if (checked > checkedBefore && checked % ROUND_TILES === 0) say(`${checked} tiles! Stop here, or carry on. ${nextStep()}`);
    visited.push(id);
    try {
      await openNext();
    } finally {
      isLeaving = false;
      showState();
    }
  });
}

const onPicked = (act) => () => stage.picked && act(stage.picked);
const onTile = (act) => (event) => stage.tile && act(event);
const ACTIONS = {
  accept: onPicked((box) => editor.accept(box)),
  reject: onPicked((box) => editor.reject(box)),
  smaller: onPicked((box) => editor.resize(box, [1 / 1.15, 1 / 1.15])),
  larger: onPicked((box) => editor.resize(box, [1.15, 1.15])),
  undo: () => takeBack(undos, redos),
  redo: () => takeBack(redos, undos),
  hide: () => {
    stage.hidesBoxes = !stage.hidesBoxes;
    editor.pick(null);
  },
  zoom: onTile(() => stage.zoomBy(stage.zoom > 1 ? 0 : 2.5)),
  back: () => server.inTurn(() => visited.length && openTile(visited.pop())),
  skip: () => leave(false),
  done: () => leave(true),
};
const arrow = (...direction) => onTile((event) => editor.arrow(direction, event.shiftKey));
const KEYS = {
  a: ACTIONS.accept,
  r: ACTIONS.reject,
  delete: ACTIONS.reject,
  backspace: ACTIONS.reject,
  z: (event) => (event.shiftKey ? ACTIONS.redo() : ACTIONS.undo()),
  y: ACTIONS.redo,
  h: ACTIONS.hide,
  s: ACTIONS.skip,
  enter: (event) => event.repeat || ACTIONS.done(), // A held key must not pass tiles that nobody looked at.
  pageup: ACTIONS.back,
  n: onTile(() => editor.pickNext(1)),
  p: onTile(() => editor.pickNext(-1)),
  escape: () => editor.letGo(),
  " ": onTile(() => editor.tapByKey()),
  arrowleft: arrow(-1, 0),
  arrowright: arrow(1, 0),
  arrowup: arrow(0, -1),
  arrowdown: arrow(0, 1),
  "+": onTile(() => stage.zoomBy(1.5)),
  "=": onTile(() => stage.zoomBy(1.5)),
  "-": onTile(() => stage.zoomBy(1 / 1.5)),
  0: onTile(() => stage.zoomBy(0)),
};

for (const [id, act] of Object.entries(ACTIONS)) {
  byId(id).addEventListener("click", (event) => {
    // After a click the keys go back to the stage, and a double click must not pass the next tile as well.
    if (event.detail) stage.canvas.focus();
    if (id !== "done" || event.detail < 2) act(event);
  });
}
byId("class").addEventListener("change", onPicked((box) => editor.change(box, { ...box, status: "accepted", name: byId("class").value })));
addEventListener("keydown", (event) => {
  const key = event.key.toLowerCase();
  const isForBrowser = event.altKey || ((event.ctrlKey || event.metaKey) && key !== "z" && key !== "y");
  const isForControl = event.target.matches("select") || (event.target.matches("button, summary") && [" ", "enter"].includes(key));
  if (!Object.hasOwn(KEYS, key) || isForBrowser || isForControl) return;
  event.preventDefault();
  KEYS[key](event);
});
addEventListener("pagehide", () => {
  const latest = (stack) => stack.slice(-KEPT_STEPS);
  sessionStorage.setItem("history", JSON.stringify({ undos: latest(undos), redos: latest(redos), visited }));
});
addEventListener("beforeunload", (event) => server.unsaved && event.preventDefault());
// Another tab may have changed this tile meanwhile.
addEventListener("focus", () => server.inTurn(async () => {
  const reply = stage.tile && (await server.tile(stage.tile.id));
  if (reply && !server.unsaved) await showTile(reply.tile);
}));
stage.onZoom = showState;
watchPointers(stage, editor);
server.inTurn(() => (location.hash ? openTile(location.hash.slice(1)).catch(openNext) : openNext()));
