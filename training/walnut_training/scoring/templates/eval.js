// Shows the figures and mistakes of the threshold that the slider is at, and enlarges a mistake on request.
const byId = (id) => document.getElementById(id);
const { thresholds, cells, missed, wrong } = JSON.parse(byId("figures").textContent);
const slider = byId("threshold");
const dialog = byId("enlarged");

function showGallery(id, total, isMistake) {
  const cards = [...byId(id).querySelectorAll("figure")];
  for (const card of cards) card.hidden = !isMistake(Number(card.dataset.score));
  const shown = cards.filter((card) => !card.hidden).length;
  byId(id).querySelector(".total").textContent = total;
  byId(id).querySelector(".shown").textContent = shown;
  byId(id).querySelector(".cut-short").hidden = shown === total;
}

function showThreshold() {
  const index = slider.valueAsNumber;
  const threshold = thresholds[index];
  byId("scores").querySelectorAll("tbody tr").forEach((row, group) => {
    row.querySelectorAll("td").forEach((cell, column) => (cell.textContent = cells[index][group][column]));
  });
  for (const place of document.querySelectorAll(".threshold")) place.textContent = threshold;
  for (const place of document.querySelectorAll("[data-column]")) {
    place.textContent = cells[index][0][place.dataset.column] || "–";
  }
  slider.setAttribute("aria-valuetext", threshold);
  byId("marker").setAttribute("transform", `translate(${300 * threshold})`);
  showGallery("missed", missed[index], (score) => score < threshold);
  showGallery("wrong", wrong[index], (score) => score >= threshold);
}

function enlarge(card) {
  const copy = card.cloneNode(true);
  const button = copy.querySelector("button");
  button.replaceWith(button.firstElementChild);
  dialog.querySelector("figure").replaceWith(copy);
  dialog.showModal();
}

slider.addEventListener("input", showThreshold);
for (const button of document.querySelectorAll("[data-step]")) {
  button.addEventListener("click", () => {
    slider.valueAsNumber += Number(button.dataset.step);
    showThreshold();
  });
}
for (const button of document.querySelectorAll("figure button")) {
  button.addEventListener("click", () => enlarge(button.closest("figure")));
}
byId("close").addEventListener("click", () => dialog.close());
// Some viewers, such as a mail program's preview, run no script. There the controls stay hidden.
byId("controls").hidden = false;
showThreshold();
