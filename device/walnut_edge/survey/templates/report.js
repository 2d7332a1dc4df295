"use strict";
// The page reads without this script, as it must in a phone's mail preview. It adds sorting and zooming.

function makeSortable(table) {
  const collator = new Intl.Collator(undefined, { numeric: true });
  for (const header of table.tHead.rows[0].cells) {
    header.addEventListener("click", () => {
      const isNumber = header.classList.contains("number");
      const descending = header.ariaSort ? header.ariaSort === "ascending" : isNumber;
      for (const other of header.parentNode.cells) other.ariaSort = null;
      header.ariaSort = descending ? "descending" : "ascending";
      const keyed = [...table.tBodies[0].rows].map((row) => {
        const cell = row.cells[header.cellIndex];
        return { row, key: isNumber ? cell.dataset.value : cell.textContent.trim() };
      });
      const compare = isNumber ? (a, b) => a - b : collator.compare;
      // Empty cells go last in both directions, since an unknown count is not a low one.
      keyed.sort((a, b) => !a.key - !b.key || (descending ? -1 : 1) * compare(a.key, b.key));
      table.tBodies[0].append(...keyed.map(({ row }) => row));
    });
  }
}

function makeZoomable(map) {
  const layers = [...map.querySelectorAll("svg")];
  const [left, top, width, height] = layers[0].getAttribute("viewBox").split(" ").map(Number);
  const home = { x: left + width / 2, y: top + height / 2, zoom: 1 };
  const maxZoom = Math.max(width, height) / 200; // The closest view is 2 m across.
  const pointers = new Map();
  let view = home;
  let draggedPx = 0;

  const shown = () => map.querySelector(":checked + label + .layer svg");
  const cmPerPx = (box) => Math.max(width / box.width, height / box.height) / view.zoom;

  function toMap(clientX, clientY) {
    const box = shown().getBoundingClientRect();
    const scale = cmPerPx(box);
    return {
      x: view.x + (clientX - box.left - box.width / 2) * scale,
      y: view.y + (clientY - box.top - box.height / 2) * scale,
    };
  }

  function draw() {
    const svg = shown();
    const box = svg.getBoundingClientRect();
    const scale = cmPerPx(box);
    const [across, down] = [box.width * scale, box.height * scale];
    svg.setAttribute("viewBox", `${view.x - across / 2} ${view.y - down / 2} ${across} ${down}`);
    svg.classList.toggle("zoomed", view.zoom > 1);
    if (svg.classList.contains("pictures")) {
      const radiusPx = Math.min(18, Math.max(4, (0.47 * svg.dataset.spacing) / scale));
      for (const circle of svg.querySelectorAll("circle")) circle.setAttribute("r", radiusPx * scale);
      svg.querySelector("g").setAttribute("font-size", 0.72 * radiusPx * scale);
      svg.classList.toggle("crowded", radiusPx < 11);
    }
    const mostM = (120 * scale) / 100;
    const power = 10 ** Math.floor(Math.log10(mostM));
    const barM = [5, 2, 1].map((step) => step * power).find((metres) => metres <= mostM);
    const bar = svg.parentNode.querySelector(".scale");
    bar.style.width = `${(100 * barM) / scale}px`;
    bar.textContent = `${barM.toLocaleString()} m`;
  }

  /** Zooms by a factor, and moves the ground that was under one place in the window to another. */
  function move(factor, from, to = from) {
    const before = toMap(from.x, from.y);
    view = { ...view, zoom: Math.min(maxZoom, Math.max(1 / 8, view.zoom * factor)) };
    const after = toMap(to.x, to.y);
    view = { ...view, x: view.x + before.x - after.x, y: view.y + before.y - after.y };
    draw();
  }

  function grip() {
    const [first, second = first] = pointers.values();
    const span = Math.hypot(first.x - second.x, first.y - second.y);
    return { x: (first.x + second.x) / 2, y: (first.y + second.y) / 2, span };
  }

  function onPointerMove(event) {
    if (!pointers.has(event.pointerId)) return;
    const before = grip();
    pointers.set(event.pointerId, { x: event.clientX, y: event.clientY });
    const after = grip();
    draggedPx += Math.hypot(after.x - before.x, after.y - before.y);
    move(before.span ? after.span / before.span : 1, before, after);
  }

  function onWheel(event) {
    // With the whole map in view, turning the wheel down scrolls the page on.
    if (event.deltaY > 0 && view.zoom <= 1 && !event.ctrlKey) return;
    event.preventDefault();
    const factor = Math.exp(-Math.max(-100, Math.min(100, event.deltaY * (event.deltaMode ? 30 : 1))) / 300);
    move(factor, { x: event.clientX, y: event.clientY });
  }

  /** Opens the point nearest to a tap, which where points overlap is not always the one on top. */
  function onClick(event) {
    if (!event.detail) return; // The keyboard chose a link.
    if (draggedPx > 8) return event.preventDefault();
    const at = toMap(event.clientX, event.clientY);
    let nearest = null;
    let least = 22 * cmPerPx(shown().getBoundingClientRect());
    for (const circle of shown().querySelectorAll("circle")) {
      const distance = Math.hypot(circle.cx.baseVal.value - at.x, circle.cy.baseVal.value - at.y);
      if (distance < least) [nearest, least] = [circle, distance];
    }
    if (!nearest) return;
    event.preventDefault();
    location.hash = nearest.parentNode.getAttribute("href");
  }

  for (const svg of layers) {
    svg.addEventListener("pointerdown", (event) => {
      pointers.set(event.pointerId, { x: event.clientX, y: event.clientY });
      draggedPx = 0;
    });
    svg.addEventListener("wheel", onWheel, { passive: false });
    svg.addEventListener("click", onClick);
    svg.addEventListener("dragstart", (event) => event.preventDefault());
  }
  for (const button of map.querySelectorAll("[data-zoom]")) {
    button.addEventListener("click", () => {
      const box = shown().getBoundingClientRect();
      if (button.dataset.zoom === "0") view = home;
      move(Number(button.dataset.zoom) || 1, { x: box.left + box.width / 2, y: box.top + box.height / 2 });
    });
  }
  addEventListener("pointermove", onPointerMove);
  for (const type of ["pointerup", "pointercancel"]) {
    addEventListener(type, (event) => pointers.delete(event.pointerId));
  }
  addEventListener("resize", draw);
  map.addEventListener("change", draw);
  draw();
}

/** Enlarges a picture about the place that was tapped, or shrinks it again. */
function toggleEnlarged({ target: image, offsetX, offsetY }) {
  const frame = image.parentNode;
  const before = image.clientWidth;
  image.classList.toggle("enlarged");
  const growth = image.clientWidth / before;
  frame.scrollTo(offsetX * growth - frame.clientWidth / 2, offsetY * growth - frame.clientHeight / 2);
}

/** Puts a thumbnail in each row. The file itself holds each picture only once. */
function addThumbnails() {
  for (const link of document.querySelectorAll("#pictures td a")) {
    link.prepend(Object.assign(document.querySelector(`${link.hash} img`).cloneNode(), { alt: "" }));
  }
}

document.documentElement.classList.add("has-script");
document.querySelectorAll("table").forEach(makeSortable);
document.querySelectorAll(".map").forEach(makeZoomable);
addEventListener("DOMContentLoaded", addThumbnails);
addEventListener("click", (event) => event.target.matches(".viewer img") && toggleEnlarged(event));
addEventListener("keydown", (event) => {
  const relation = { Escape: "up", ArrowLeft: "prev", ArrowRight: "next" }[event.key];
  if (relation && !event.altKey) document.querySelector(`.viewer:target [rel=${relation}]`)?.click();
});
