// The field view: which field and layer it shows, its controls, and its pointer events.

import { fetchJson } from "./api.js";
import { listClasses } from "./classes.js";
import { clamp, createWheelHandler, formatCount, getElement, renderOncePerFrame, renderScaleBar, setOptions } from "./dom.js";
import { drawOverlay } from "./field-overlay.js";
import { TOOLS } from "./field-tools.js";
import { FieldViewer, getFieldUrl, loadViewerLibrary } from "./field-viewer.js";
import { stepParticleFocus } from "./focus-view.js";
import { saveEdit, select, showError, store, subscribe } from "./store.js";

const HIT_TOLERANCE = 6; // screen pixels
const MIN_DRAG_DISTANCE = 5;
const SCALE_BAR_WIDTH = 150;
const ZOOM_STEP = 1.6;

const view = getElement("field-view");
const stage = getElement("stage");
const fieldSelect = getElement("field");
const layerSlider = getElement("field-layer");
const allInFocus = getElement("all-in-focus");
const showOutlines = getElement("show-outlines");
let viewerPromise = null;
let viewer = null;
let fields = []; // of all results
let field = null;
let particles = []; // of `field`, in reading order
let drag = null; // the tool's gesture, with its `points` so far

const getLayer = () => (allInFocus.checked ? null : Number(layerSlider.value));

function getResizableParticle() {
  const [particle] = store.selection;
  return store.selection.size === 1 && particle.field === field && !particle.isCandidate && !particle.isDeleted ? particle : null;
}

function renderOverlay() {
  const transform = viewer?.field && viewer.getTransform();
  const sketch = drag?.points.length > 1 ? drag.getSketch(drag.points) : null;
  const resizableParticle = stage.dataset.tool === "select" ? getResizableParticle() : null;
  const scene = transform && showOutlines.checked ? { field, particles, transform, resizableParticle, sketch } : null;
  drawOverlay(getElement("overlay"), scene, scheduleOverlay);
  getElement("scale-bar").hidden = !transform;
  if (transform) renderScaleBar(getElement("scale-bar"), field, 1 / transform.scale, SCALE_BAR_WIDTH);
}
const scheduleOverlay = renderOncePerFrame(renderOverlay);

function describeField() {
  if (!field.isCounted) return "This field is left out of the count for its quality.";
  const countedParticles = particles.filter((particle) => particle.isCounted);
  const unnamedCount = countedParticles.filter((particle) => !particle.name).length;
  const consequence = field.isComplete ? ", so no grain" : "";
  return `${formatCount(countedParticles.length, "object")} in the frame${unnamedCount ? ` (${unnamedCount} without a name${consequence})` : ""}.`;
}

function renderControls() {
  if (view.hidden || !field) return;
  const getCaption = ({ isComplete, result, name }) => `${isComplete ? "✓ " : ""}${store.results.length > 1 ? `${result.name} · ` : ""}${name}`;
  setOptions(fieldSelect, fields.map((other, index) => [index, `${index + 1}. ${getCaption(other)}`]));
  setOptions(getElement("added-label"), [["", "without a label"], ...listClasses().map(({ name }) => [name, `as ${name}`])]);
  fieldSelect.value = fields.indexOf(field);
  getElement("previous-field").disabled = field === fields[0];
  getElement("next-field").disabled = field === fields.at(-1);
  getElement("complete").ariaPressed = field.isComplete;
  getElement("complete").textContent = field.isComplete ? "✓ Complete" : "Mark complete";
  getElement("field-hint").textContent = `${describeField()} ${viewer?.field ? TOOLS[stage.dataset.tool].hint : ""}`;
  getElement("added-label").hidden = stage.dataset.tool !== "add";
  for (const button of getElement("tools").children) {
    button.ariaPressed = button.dataset.tool === stage.dataset.tool;
    button.disabled = !viewer?.field;
  }
}

function collectParticles() {
  particles = store.particles.filter((particle) => particle.field === field).sort((first, second) => first.y - second.y);
}

function setTool(name) {
  stage.dataset.tool = name;
  if (name !== "select") showOutlines.checked = true;
  renderControls();
  scheduleOverlay();
}

function showLayer(onOpen) {
  getElement("field-layer-caption").textContent = allInFocus.checked ? "" : `${getLayer() + 1} of ${field.shape[0]}`;
  viewer.showLayer(getLayer(), onOpen);
}

function setLayer(layer) {
  if (!viewer?.field || field.shape[0] === 1) return;
  allInFocus.checked = false;
  layerSlider.value = layer;
  showLayer();
}

function stepFocus(step) {
  const startLayer = allInFocus.checked && store.current?.field === field ? store.current.layer : Number(layerSlider.value);
  setLayer(startLayer + step);
  stepParticleFocus(step);
}

function showNotice(text) {
  getElement("field-notice").hidden = !text;
  getElement("field-notice").textContent = text;
  getElement("view-controls").hidden = Boolean(text);
}

async function openField(requestedField, particle = null) {
  if (requestedField === viewer?.field) return particle && viewer.revealParticle(particle, false);
  const previousLayerCount = field?.shape[0];
  field = requestedField;
  viewer?.close();
  collectParticles();
  select(particle ? [particle] : []);
  renderControls();
  const error = await fetchJson(getFieldUrl(field)).then(() => null, (reason) => reason);
  await (viewerPromise ??= createViewer());
  if (field !== requestedField) return undefined;
  showNotice(error ? `${error.message} The gallery still works.` : "");
  if (error) return undefined;

  viewer.field = field;
  layerSlider.max = field.shape[0] - 1;
  if (field.shape[0] !== previousLayerCount) layerSlider.value = Math.floor(field.shape[0] / 2);
  getElement("field-focus").hidden = field.shape[0] === 1;
  getElement("all-in-focus-caption").textContent = field.result.mode === "confocal" ? "Projection" : "All in focus";
  showLayer(() => {
    viewer.viewer.viewport.goHome(true);
    if (particle) viewer.revealParticle(particle, true);
    scheduleOverlay();
  });
  return renderControls();
}

const showField = (...args) => openField(...args).catch(showError);
const stepField = (step) => showField(fields[clamp(fields.indexOf(field) + step, 0, fields.length - 1)]);

function revealParticle(particle) {
  select([particle]);
  showField(particle.field, particle);
}

function stepParticle(step) {
  const candidates = particles.filter((particle) => !particle.isDeleted || particle === store.current);
  const index = candidates.indexOf(store.current);
  if (candidates.length > 0) revealParticle(candidates.at(index < 0 ? Math.min(step, 0) : (index + step) % candidates.length));
}

function toggleComplete() {
  saveEdit({ type: "SetComplete", result: field.result.index, field: field.index, isComplete: !field.isComplete });
}

function getToolContext({ shiftKey, ctrlKey, metaKey }) {
  return {
    field,
    particles,
    layer: getLayer(),
    label: getElement("added-label").value,
    resizableParticle: getResizableParticle(),
    tolerance: HIT_TOLERANCE / viewer.getTransform().screenPixelsPerUnit,
    isExtending: shiftKey || ctrlKey || metaKey,
  };
}

async function createViewer() {
  await loadViewerLibrary();
  viewer = new FieldViewer(getElement("viewer"));
  const toPoint = (position) => viewer.getTransform().toPoint(position);
  const addHandler = (type, handler) => viewer.viewer.addHandler(type, (event) => viewer.field && handler(event));
  let pressPosition = null;
  let isDragging = false;

  addHandler("viewport-change", renderOverlay);
  addHandler("animation", renderOverlay);
  addHandler("after-resize", scheduleOverlay);
  addHandler("tile-load-failed", () => showError(new Error(`A part of ${field.name} cannot be read.`)));
  addHandler("canvas-press", ({ position, originalEvent }) => {
    const point = toPoint(position);
    const canDraw = showOutlines.checked && !originalEvent.shiftKey;
    const gesture = canDraw && TOOLS[stage.dataset.tool].startDrag(point, getToolContext(originalEvent));
    drag = gesture ? { ...gesture, points: [point] } : null;
    pressPosition = position;
    isDragging = false;
  });
  addHandler("canvas-drag", (event) => {
    isDragging ||= event.position.distanceTo(pressPosition) >= MIN_DRAG_DISTANCE;
    event.preventDefaultAction = drag !== null;
    if (isDragging) drag?.points.push(toPoint(event.position));
    scheduleOverlay();
  });
  addHandler("canvas-pinch", () => {
    drag = null;
    isDragging = true;
  });
  addHandler("canvas-release", ({ position, originalEvent }) => {
    if (isDragging) drag?.finish(drag.points);
    else if (pressPosition) TOOLS[stage.dataset.tool].click(toPoint(position), getToolContext(originalEvent));
    drag = pressPosition = null;
    scheduleOverlay();
  });
}

export const fieldView = {
  element: view,
  revealParticle,
  stepFocus,
  show(particle) {
    store.prefersProposals = false;
    collectParticles();
    renderControls();
    if (particle) revealParticle(particle);
    else showField(field ?? fields[0]);
  },
  selectAll: () => select(particles.filter((particle) => !particle.isDeleted && !particle.isCandidate)),
  keyActions: {
    ArrowLeft: () => stepParticle(-1),
    ArrowRight: () => stepParticle(1),
    ArrowUp: () => stepFocus(-1),
    ArrowDown: () => stepFocus(1),
    PageUp: () => stepField(-1),
    PageDown: () => stepField(1),
    Home: () => viewer?.viewer.viewport.goHome(true),
    Escape: () => setTool("select"),
    "+": () => viewer?.zoomBy(ZOOM_STEP),
    "-": () => viewer?.zoomBy(1 / ZOOM_STEP),
  },
  altKeyActions: {
    KeyA: () => setTool("add"),
    KeyR: () => setTool("redraw"),
    KeyX: () => setTool("split"),
    KeyN: () => setTool("unsampled"),
    KeyC: toggleComplete,
    KeyO: () => showOutlines.click(),
  },
};

/** Call it once the store has its results. */
export function initializeFieldView() {
  const { keyActions } = fieldView;
  fields = store.results.flatMap((result) => result.fields);
  stage.dataset.tool = "select";
  for (const button of getElement("tools").children) button.onclick = () => setTool(button.dataset.tool);
  getElement("previous-field").onclick = keyActions.PageUp;
  getElement("next-field").onclick = keyActions.PageDown;
  getElement("zoom-in").onclick = keyActions["+"];
  getElement("zoom-out").onclick = keyActions["-"];
  getElement("zoom-to-fit").onclick = keyActions.Home;
  getElement("complete").onclick = toggleComplete;
  fieldSelect.onchange = () => showField(fields[fieldSelect.value]);
  layerSlider.oninput = () => setLayer(Number(layerSlider.value));
  allInFocus.onchange = () => viewer?.field && showLayer();
  showOutlines.onchange = scheduleOverlay;
  const handleWheel = createWheelHandler(stepFocus);
  stage.addEventListener("wheel", (event) => event.shiftKey && handleWheel(event), { passive: false, capture: true });

  subscribe(["membership"], () => view.hidden || collectParticles());
  subscribe(["change"], renderOncePerFrame(renderControls));
  subscribe(["change", "selection"], () => view.hidden || scheduleOverlay());
}
