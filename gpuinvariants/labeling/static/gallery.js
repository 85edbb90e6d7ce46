// The gallery: its filters and its selection. Particles keep their positions until it is sorted again.

import { arrangeParticles } from "./arrangement.js";
import { listClasses } from "./classes.js";
import { clamp, getElement, setOptions } from "./dom.js";
import { GalleryGrid } from "./gallery-grid.js";
import { findParticle, select, showError, startTask, store, subscribe } from "./store.js";

const MAX_AUTOMATIC_CLUSTERING_COUNT = 10_000;
const THUMBNAIL_RADIUS_QUANTILE = 0.98;
const ANY = "*";

const view = getElement("gallery-view");
const form = getElement("filters");
const thumbnailRadii = new Map(); // by unit
let grid;
let anchorIndex = 0; // where a range selection starts
let isPristine = true; // whether the user has selected nothing since the gallery was sorted
let isStale = false;

const getCurrentIndex = () => Math.max(grid.order.indexOf(store.current), 0);

function readFilters() {
  const { state, className, result, grouping, certainty } = form.elements;
  return {
    state: state.value,
    className: className.value === ANY ? null : className.value.slice(1),
    result: result.value === ANY ? null : Number(result.value),
    grouping: grouping.value,
    certainty: Number(certainty.value),
  };
}

function updateClassOptions() {
  const entries = listClasses().map(({ key, name }) => [`=${key}`, name]);
  setOptions(form.elements.className, [[ANY, "All classes"], ...entries, ["=", "No name"]]);
}

function showGroups(groups) {
  grid.setGroups(groups);
  getElement("gallery-notice").hidden = groups.length > 0;
  getElement("gallery-notice").textContent =
    store.particles.length > 0 ? "No particle matches these filters." : "No particles were found. Add them under Fields.";
  renderShownCount();
}

function renderShownCount() {
  const { state, message } = store.session.tasks.similarity;
  getElement("shown-count").textContent = state === "running" ? `${message}…` : `${grid.order.length.toLocaleString("en")} shown`;
}

/** Apply the filters. The selection moves to `particle` if that is shown, and otherwise to the first. */
function sortGallery(particle = null) {
  const filters = readFilters();
  store.prefersProposals = filters.state === "differences";
  const { groups, maxCertainty } = arrangeParticles(filters);
  getElement("max-certainty").textContent = maxCertainty === Infinity ? "any" : `≤ ${maxCertainty.toFixed(2)}`;
  getElement("certainty-filter").hidden = store.particles.every((other) => other.getCertainty(false) === null);
  getElement("sort-again").classList.remove("primary");
  showGroups(groups);
  moveTo(Math.max(grid.order.indexOf(particle), 0));
  isPristine = true;
  isStale = false;
}

function moveTo(requestedIndex, { shiftKey, ctrlKey, metaKey, type } = {}) {
  if (grid.order.length === 0) return select([]);
  const index = clamp(requestedIndex, 0, grid.order.length - 1);
  const particle = grid.order[index];
  isPristine = false;
  grid.scrollToIndex(index);
  if (shiftKey) return select(grid.order.slice(Math.min(anchorIndex, index), Math.max(anchorIndex, index) + 1), particle);
  anchorIndex = index;
  if (!ctrlKey && !metaKey) return select([particle]);
  const target = new Set([particle]);
  return select([...(type === "click" ? store.selection.symmetricDifference(target) : store.selection.union(target))], particle);
}

/** Return the index in the same column of the next row, or with a `step` of -1 of the previous row. */
function findIndexInAdjacentRow(index, step) {
  const group = grid.findGroup(index);
  const column = (index - group.start) % grid.columnCount;
  const rowEnd = Math.min(index - column + grid.columnCount, group.start + group.particles.length);
  const neighbourIndex = step > 0 ? rowEnd : index - column - 1;
  if (!(neighbourIndex in grid.order)) return index;
  const { start, particles } = grid.findGroup(neighbourIndex);
  const rowStart = neighbourIndex - ((neighbourIndex - start) % grid.columnCount);
  return Math.min(rowStart + column, start + particles.length - 1);
}

function moveByRows(rowCount, event) {
  if (grid.order.length === 0) return;
  let index = getCurrentIndex();
  for (let row = 0; row < Math.abs(rowCount); row++) index = findIndexInAdjacentRow(index, Math.sign(rowCount));
  moveTo(index, event);
}

function selectGroup(group) {
  if (!group) return;
  anchorIndex = group.start;
  isPristine = false;
  select(group.particles, group.particles.includes(store.current) ? store.current : group.particles[0]);
}

function removeMissingParticles() {
  const groups = grid.groups.map(({ title, particles }) => ({
    title,
    particles: particles.filter((particle) => findParticle(particle.key) === particle),
  }));
  showGroups(groups.filter(({ particles }) => particles.length > 0));
}

/** Sort at once if that disturbs no work, and otherwise offer it. */
function handleNewData() {
  removeMissingParticles();
  if (view.hidden) isStale = true;
  else if (isPristine) sortGallery();
  else getElement("sort-again").classList.add("primary");
}

async function handleFilterChange({ target }) {
  if (target === form.elements.isTrueSize) return grid.scheduleRender();
  sortGallery();
  const isUnclustered = store.particles.some((particle) => particle.cluster === null && !particle.isCandidate);
  if (target === form.elements.grouping && target.value === "similarity" && isUnclustered) await startTask("similarity");
}

/** Set some filters, reset the others, and sort. */
export function setFilters(filters, particle = null) {
  const values = { state: "all", className: ANY, result: ANY, certainty: 100, ...filters };
  for (const [name, value] of Object.entries(values)) form.elements[name].value = value;
  sortGallery(particle);
}

/** Select `particle`, and lift the filters if they hide it. */
function revealParticle(particle) {
  if (isStale) sortGallery(particle);
  if (!grid.order.includes(particle)) {
    setFilters({ state: particle.isCandidate ? "differences" : particle.isDeleted ? "deleted" : "all" }, particle);
  }
  moveTo(grid.order.indexOf(particle));
}

export const galleryView = {
  element: view,
  revealParticle,
  show(particle) {
    store.prefersProposals = form.elements.state.value === "differences";
    if (particle) revealParticle(particle);
    else sortGallery();
  },
  selectAll: () => selectGroup(grid.findGroup(getCurrentIndex())),
  keyActions: {
    ArrowLeft: (event) => moveTo(getCurrentIndex() - 1, event),
    ArrowRight: (event) => moveTo(getCurrentIndex() + 1, event),
    ArrowUp: (event) => moveByRows(-1, event),
    ArrowDown: (event) => moveByRows(1, event),
    PageUp: (event) => moveByRows(-grid.visibleRowCount, event),
    PageDown: (event) => moveByRows(grid.visibleRowCount, event),
    Home: (event) => moveTo(0, event),
    End: (event) => moveTo(Infinity, event),
  },
  altKeyActions: {},
};

function getThumbnailRadius({ result }) {
  if (!form.elements.isTrueSize.checked) return null;
  if (!thumbnailRadii.has(result.unit)) {
    const particles = store.particles.filter((particle) => particle.result.unit === result.unit);
    const radii = Float64Array.from(particles, ({ radius }) => radius).sort();
    thumbnailRadii.set(result.unit, radii[Math.floor(THUMBNAIL_RADIUS_QUANTILE * radii.length)]);
  }
  return thumbnailRadii.get(result.unit);
}

/** Call it once the store has its results. */
export function initializeGallery(onDoubleClick) {
  grid = new GalleryGrid({ onClick: moveTo, onDoubleClick, onSelectGroup: selectGroup });
  grid.getThumbnailRadius = getThumbnailRadius;
  const { className, result, grouping } = form.elements;
  setOptions(result, [[ANY, "All results"], ...store.results.map(({ index, name }) => [index, name])]);
  result.hidden = store.results.length === 1;
  updateClassOptions();
  className.onfocus = className.onpointerdown = updateClassOptions;
  form.onchange = handleFilterChange;
  getElement("sort-again").onclick = () => sortGallery();

  subscribe(["change", "selection"], grid.scheduleRender);
  subscribe(["membership", "results"], handleNewData);
  subscribe(["advance"], () => view.hidden || moveTo(grid.order.findLastIndex((particle) => store.selection.has(particle)) + 1));
  let reportedFailure = null;
  subscribe(["tasks"], () => {
    const { state, message } = store.session.tasks.similarity;
    if (state === "failed" && message !== reportedFailure) showError(new Error((reportedFailure = message)));
    renderShownCount();
  });

  const hasModel = store.results.some(({ modelClasses }) => modelClasses.length > 0);
  if (!hasModel) grouping.value = store.particles.length <= MAX_AUTOMATIC_CLUSTERING_COUNT ? "similarity" : "field";
  handleFilterChange({ target: grouping });
}
