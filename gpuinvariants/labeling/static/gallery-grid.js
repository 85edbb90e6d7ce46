// The gallery's grid. Only the rows near the viewport have elements, so its speed does not depend on its length.

import { getClassColour } from "./classes.js";
import { createElement, getElement, renderOncePerFrame } from "./dom.js";
import { store } from "./store.js";

const MIN_CELL_WIDTH = 112;
const MIN_COLUMN_COUNT = 4;
const CAPTION_HEIGHT = 34;
const HEADING_HEIGHT = 34;
const MARGIN = 8;
const OVERSCAN = 200;

const viewport = getElement("gallery");
const content = getElement("gallery-content");

function getRemark(particle) {
  if (particle.isCandidate) return "new find";
  if (store.prefersProposals) return `so far: ${particle.name || "no name"}`;
  if (!particle.name && particle.proposedLabel) return "by the new model";
  if (particle.disagreesWithModel) return `model: ${particle.modelLabel || "rejected"}`;
  return `#${particle.id} · ${(2 * particle.radius).toFixed(0)} ${particle.result.unit}`;
}

function updateCell(cell, particle, thumbnailRadius) {
  const [image, name, remark] = cell.children;
  const suggestion = particle.getSuggestion(store.prefersProposals);
  const isLabelled = particle.label !== "" && !(store.prefersProposals && particle.differsFromProposal);
  const source = `${particle.url}/thumbnail/${thumbnailRadius ?? "fit"}`;
  if (image.getAttribute("src") !== source) image.src = source;
  const placeholder = store.prefersProposals ? "rejected" : "–";
  name.textContent = isLabelled ? particle.label : (suggestion && `${suggestion}?`) || placeholder;
  remark.textContent = getRemark(particle);
  if (isLabelled) cell.style.setProperty("--class-colour", getClassColour(particle.label));
  cell.classList.toggle("labelled", isLabelled);
  cell.classList.toggle("pending", particle.pendingChange !== null);
  cell.classList.toggle("disagreeing", particle.disagreesWithModel || store.prefersProposals);
  cell.classList.toggle("deleted", particle.isDeleted);
  cell.classList.toggle("selected", store.selection.has(particle));
  cell.classList.toggle("current", store.current === particle);
}

export class GalleryGrid {
  /** The shown particles, in order. */
  order = [];
  /** `{ title, particles }`, with the `start` index in `order` and the `top` in pixels. */
  groups = [];
  columnCount = 1;
  /** Returns the radius that fills a particle's thumbnail, or null if each fills its own. */
  getThumbnailRadius = () => null;
  scheduleRender = renderOncePerFrame(() => this.#render());
  #cellWidth = MIN_CELL_WIDTH;
  #elements = new Map();
  #handlers;

  /** `handlers` has `onClick(index, event)`, `onDoubleClick()` and `onSelectGroup(group)`. */
  constructor(handlers) {
    this.#handlers = handlers;
    viewport.onscroll = this.scheduleRender;
    new ResizeObserver(() => this.#computeLayout()).observe(viewport);
  }

  get #cellHeight() {
    return this.#cellWidth + CAPTION_HEIGHT;
  }

  get visibleRowCount() {
    return Math.max(Math.floor(viewport.clientHeight / this.#cellHeight), 1);
  }

  setGroups(groups) {
    this.groups = groups;
    this.order = groups.flatMap(({ particles }) => particles);
    this.#computeLayout();
  }

  findGroup(index) {
    return this.groups.findLast(({ start }) => start <= index);
  }

  scrollToIndex(index) {
    const group = this.findGroup(index);
    if (!group) return;
    const top = this.#getRowTop(group, Math.floor((index - group.start) / this.columnCount));
    const minScrollTop = top + this.#cellHeight + MARGIN - viewport.clientHeight;
    viewport.scrollTop = Math.min(Math.max(viewport.scrollTop, minScrollTop), top - HEADING_HEIGHT);
  }

  #getRowTop(group, row) {
    return group.top + HEADING_HEIGHT + row * this.#cellHeight;
  }

  #computeLayout() {
    const width = viewport.clientWidth - 2 * MARGIN;
    if (width > 0) {
      this.columnCount = Math.max(Math.floor(width / MIN_CELL_WIDTH), MIN_COLUMN_COUNT);
      this.#cellWidth = Math.floor(width / this.columnCount);
    }
    let start = 0;
    let top = 0;
    for (const group of this.groups) {
      Object.assign(group, { start, top });
      start += group.particles.length;
      top = this.#getRowTop(group, Math.ceil(group.particles.length / this.columnCount));
    }
    content.style.height = `${top + MARGIN}px`;
    this.scheduleRender();
  }

  #createHeading(group) {
    const caption = `Select ${group.particles.length.toLocaleString("en")}`;
    const button = createElement("button", { onclick: () => this.#handlers.onSelectGroup(group) }, caption);
    return createElement("h2", {}, createElement("span", {}, group.title), button);
  }

  #createCell(particle) {
    const cell = createElement(
      "figure",
      {
        onclick: (event) => this.#handlers.onClick(this.order.indexOf(particle), event),
        ondblclick: this.#handlers.onDoubleClick,
      },
      createElement("img", { alt: "", draggable: false, fetchPriority: "low" }),
      createElement("div", { className: "name" }),
      createElement("div", { className: "remark" }),
    );
    cell.dataset.id = particle.id;
    return cell;
  }

  #render() {
    const minY = viewport.scrollTop - OVERSCAN;
    const maxY = viewport.scrollTop + viewport.clientHeight + OVERSCAN;
    const elements = new Map();
    for (const group of this.groups) {
      const rowsTop = this.#getRowTop(group, 0);
      const start = Math.max(Math.floor((minY - rowsTop) / this.#cellHeight), 0) * this.columnCount;
      const stop = Math.min(Math.ceil((maxY - rowsTop) / this.#cellHeight) * this.columnCount, group.particles.length);
      if (start >= stop) continue;
      const heading = this.#elements.get(group) ?? this.#createHeading(group);
      heading.style.top = `${group.top}px`;
      elements.set(group, heading);
      for (let offset = start; offset < stop; offset++) {
        const particle = group.particles[offset];
        const cell = this.#elements.get(particle) ?? this.#createCell(particle);
        cell.style.left = `${MARGIN + (offset % this.columnCount) * this.#cellWidth}px`;
        cell.style.top = `${this.#getRowTop(group, Math.floor(offset / this.columnCount))}px`;
        cell.style.width = `${this.#cellWidth}px`;
        updateCell(cell, particle, this.getThumbnailRadius(particle));
        elements.set(particle, cell);
      }
    }
    for (const [key, element] of this.#elements) {
      if (elements.has(key)) continue;
      element.querySelector("img")?.removeAttribute("src"); // cancels its request
      element.remove();
    }
    content.append(...elements.values().filter((element) => !element.isConnected));
    this.#elements = elements;
  }
}
