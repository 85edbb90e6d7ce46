// The current particle, large and through the planes of its stack.

import { fetchJson } from "./api.js";
import { clamp, createElement, createWheelHandler, getElement, renderOncePerFrame, renderScaleBar } from "./dom.js";
import { loadOutlines } from "./outlines.js";
import { store, subscribe } from "./store.js";

const view = getElement("focus-view");
const button = getElement("focus");
const image = getElement("focus-image");
const slider = getElement("focus-layer");
/** The particle that is shown, with its URL and its FocusSeries. */
let shown = null;
let isLoading = false;

function showLayer(requestedLayer) {
  if (!shown?.series) return;
  const { particle, series } = shown;
  const layer = clamp(requestedLayer, series.firstLayer, series.lastLayer);
  slider.value = layer;
  image.src = `${particle.url}/${series.hasSource ? "source" : "stored"}/${layer}`;
  getElement("layer").textContent = `plane ${layer + 1} of ${particle.field.shape[0]}`;
}

export const stepParticleFocus = (step) => showLayer(Number(slider.value) + step);
export const toggleEnlargement = (isEnlarged) => view.classList.toggle("enlarged", isEnlarged);

function renderOverlay() {
  if (!shown?.series) return;
  const { particle, series } = shown;
  const points = (particle.outline ?? []).map(([y, x]) => `${(x - particle.x) / series.extent},${(y - particle.y) / series.extent}`);
  getElement("focus-outline").setAttribute("points", points.join(" "));
  const imagePixelsPerScreenPixel = series.extent / particle.field.spacing[2] / button.clientWidth;
  renderScaleBar(getElement("focus-scale-bar"), particle.field, imagePixelsPerScreenPixel, 0.45 * button.clientWidth);
}

function describeModels(particle) {
  const describeAnswer = (label, certainty) => `${label || "rejected"} (${certainty.toFixed(2)})`;
  const answers = [];
  if (particle.certainty !== null) answers.push(`Model: ${describeAnswer(particle.modelLabel, particle.certainty)}`);
  if (particle.proposedCertainty !== null) {
    answers.push(`New: ${describeAnswer(particle.proposedLabel, particle.proposedCertainty)}`);
  }
  return answers;
}

function renderDetails(particle) {
  let lines = ["Nothing is selected."];
  if (particle) {
    const facts = [particle.isCandidate ? "New find" : `#${particle.id}`, `⌀ ${(2 * particle.radius).toFixed(1)} ${particle.result.unit}`];
    if (particle.isDeleted) facts.push("deleted");
    else if (!particle.isCounted) facts.push("not counted");
    if (store.selection.size > 1) facts.push(`${store.selection.size.toLocaleString("en")} selected`);
    const names = [...(particle.label ? [`You: ${particle.label}`] : []), ...describeModels(particle)];
    const location = [...(store.results.length > 1 ? [particle.result.name] : []), particle.field.name];
    if (shown?.series?.hasSource === false) location.unshift("Source image gone");
    lines = [facts, names, location].map((parts) => parts.join(" · "));
  }
  getElement("details").replaceChildren(...lines.map((line) => createElement("span", { title: line }, line)));
}

/** One particle loads at a time, so that holding an arrow key queues no requests. */
async function render() {
  const particle = store.current;
  renderDetails(particle);
  if (isLoading || particle?.url === shown?.url) return;
  if (!particle) {
    shown = null;
    view.classList.add("empty");
    return;
  }
  isLoading = true;
  const { url } = particle;
  const [series] = await Promise.all([fetchJson(`${url}/focus`).catch(() => null), loadOutlines([particle])]);
  shown = { particle, url, series };
  if (series) {
    Object.assign(slider, { min: series.firstLayer, max: series.lastLayer });
    getElement("focus-controls").hidden = particle.field.shape[0] === 1;
    showLayer(particle.layer);
    await image.decode().catch(() => {});
    renderOverlay();
  }
  view.classList.toggle("empty", !series);
  isLoading = false;
  render();
}

export function initializeFocusView() {
  subscribe(["selection", "change"], renderOncePerFrame(render));
  slider.oninput = () => showLayer(Number(slider.value));
  button.onclick = () => toggleEnlargement();
  new ResizeObserver(renderOverlay).observe(button);
  const handleWheel = createWheelHandler(stepParticleFocus);
  view.addEventListener("wheel", (event) => event.ctrlKey || handleWheel(event), { passive: false });
  getElement("gallery").addEventListener("wheel", (event) => event.shiftKey && handleWheel(event), { passive: false });
}
