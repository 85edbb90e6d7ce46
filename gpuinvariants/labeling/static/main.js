// The review page: starts its parts, and switches between the two views.

import { acceptSuggestions, labelSelection, toggleDeleted } from "./actions.js";
import { initializeClassPanel } from "./class-panel.js";
import { getElement } from "./dom.js";
import { fieldView, initializeFieldView } from "./field-view.js";
import { initializeFocusView } from "./focus-view.js";
import { galleryView, initializeGallery, setFilters } from "./gallery.js";
import { initializeKeyboard } from "./keyboard.js";
import { initializeRetraining } from "./retraining.js";
import { initializeStatusBar } from "./status-bar.js";
import { emit, findParticle, pollForUpdates, showMessage, store, subscribe } from "./store.js";

let activeView = galleryView;

function showView(view) {
  if (view === activeView) return;
  activeView.element.hidden = true;
  activeView = view;
  view.element.hidden = false;
  getElement("show-gallery").ariaPressed = view === galleryView;
  getElement("show-fields").ariaPressed = view === fieldView;
  view.show(store.current);
}

const switchView = () => showView(activeView === galleryView ? fieldView : galleryView);

/** `text` is an id, or RESULT#ID as the evaluation page prints it. A bare id is of the current particle's result. */
function goToParticle(text) {
  const [, path, id] = text.trim().match(/^(?:(.*?)[\\/]?\s*#)?(\d+)$/) ?? [];
  const suffix = `/${path?.replaceAll("\\", "/").replace(/^(\.{0,2}\/)+/, "")}`;
  const results = path
    ? store.results.filter((result) => result.path.replaceAll("\\", "/").endsWith(suffix))
    : [store.current?.result ?? store.results[0]];
  const particle = results.length === 1 && findParticle([results[0].index, Number(id)]);
  if (particle) activeView.revealParticle(particle);
  else showMessage(results.length > 1 ? `${path} fits several results. Give more of its path.` : `There is no particle ${text}`);
}

function goToUrlFragment() {
  if (!location.hash) return;
  const text = decodeURIComponent(location.hash.slice(1));
  goToParticle(/^\d+$/.test(text) ? `${store.results[0].path}#${text}` : text);
}

function renderHeader() {
  const result = store.current?.result ?? store.results[0];
  const otherCount = store.results.length - 1;
  const title = otherCount > 0 ? `${result.name} and ${otherCount} more` : result.name;
  document.title = `${title} · gpuinvariants`;
  getElement("title").textContent = title;
  getElement("title").title = result.path;
  getElement("report").href = `results/${result.index}/report.html`;
}

function bindControls() {
  getElement("show-gallery").onclick = () => showView(galleryView);
  getElement("show-fields").onclick = () => showView(fieldView);
  getElement("show-help").onclick = () => getElement("help").showModal();
  getElement("accept").onclick = acceptSuggestions;
  getElement("unlabel").onclick = () => labelSelection("");
  getElement("delete").onclick = toggleDeleted;
  getElement("locate").onclick = switchView;
  const goToField = getElement("go-to");
  goToField.onblur = () => (goToField.value = "");
  goToField.onkeydown = ({ key }) => {
    if (key === "Enter" && goToField.value.trim()) goToParticle(goToField.value);
    if (key === "Enter" || key === "Escape") goToField.blur();
  };
  addEventListener("hashchange", goToUrlFragment);
}

function showDifferences() {
  showView(galleryView);
  setFilters({ state: "differences", grouping: "none" });
}

function startViews() {
  bindControls();
  subscribe(["selection"], renderHeader);
  initializeClassPanel();
  initializeFocusView();
  initializeFieldView();
  initializeGallery(switchView);
  initializeRetraining(showDifferences);
  initializeKeyboard(() => activeView, switchView);
  goToUrlFragment();
  emit("change", "tasks");
}

let isStarted = false;
initializeStatusBar();
subscribe(["results"], () => {
  if (!isStarted) startViews();
  isStarted = true;
});
pollForUpdates();
