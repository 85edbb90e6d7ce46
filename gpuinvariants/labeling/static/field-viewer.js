// A field's image in OpenSeadragon, and the conversion between the screen and the result's points (y, x).

import { clamp } from "./dom.js";

const TILE_SIZE = 512; // also in field_images.py
const MIN_REVEALED_SCREEN_RADIUS = 14;
const MAX_STACKED_LAYERS = 3;
const MAX_SCREEN_PIXELS_PER_IMAGE_PIXEL = 6;

/** The library is loaded on demand, so that it does not delay the gallery. */
export async function loadViewerLibrary() {
  const script = Object.assign(document.createElement("script"), { src: "vendor/openseadragon/openseadragon.min.js" });
  await new Promise((resolve, reject) => {
    script.onload = resolve;
    script.onerror = () => reject(new Error("The viewer cannot be loaded. Is gpuinvariants label still running?"));
    document.head.append(script);
  });
}

export const getFieldUrl = (field) => `results/${field.result.index}/fields/${field.index}`;

function createTileSource(field, layer) {
  const [, height, width] = field.shape;
  const maxLevel = Math.max(Math.ceil(Math.log2(Math.max(height, width) / TILE_SIZE)), 0);
  return {
    width,
    height,
    tileSize: TILE_SIZE,
    minLevel: 0,
    maxLevel,
    getTileUrl: (level, column, row) => `${getFieldUrl(field)}/${layer ?? "all"}/${maxLevel - level}/${row}/${column}`,
  };
}

/** The viewport's unit is one image pixel. */
export class FieldViewer {
  field = null;
  #requestCount = 0;

  constructor(element) {
    this.viewer = OpenSeadragon({
      element,
      drawer: "canvas",
      showNavigationControl: false,
      keyboardNavEnabled: false,
      gestureSettingsMouse: { clickToZoom: false },
      gestureSettingsTouch: { dblClickToZoom: false },
      animationTime: 0.3,
      zoomPerScroll: 1.3,
      maxZoomPixelRatio: MAX_SCREEN_PIXELS_PER_IMAGE_PIXEL,
      minPixelRatio: 0.7,
      imageLoaderLimit: 3, // leaves connections free for edits
      immediateRender: true,
      timeout: 300_000,
    });
  }

  /** Show a layer, or with null all in focus. The previous layer stays below it until it has loaded. */
  showLayer(layer, onOpen = () => {}) {
    const { world } = this.viewer;
    const requestNumber = ++this.#requestCount;
    const removeLowerItems = (item) => {
      while (world.getIndexOfItem(item) > 0) world.removeItem(world.getItemAt(0));
    };
    this.viewer.addTiledImage({
      tileSource: createTileSource(this.field, layer),
      width: this.field.shape[2],
      success: ({ item }) => {
        if (requestNumber !== this.#requestCount) return world.removeItem(item);
        if (world.getItemCount() > MAX_STACKED_LAYERS) world.removeItem(world.getItemAt(1));
        item.addHandler("fully-loaded-change", ({ fullyLoaded }) => fullyLoaded && removeLowerItems(item));
        return onOpen();
      },
    });
  }

  close() {
    this.field = null;
    this.#requestCount += 1;
    this.viewer.world.removeAll();
  }

  /** Return the functions between points and screen pixels (x, y), and the screen pixels per image pixel. */
  getTransform() {
    const { viewport } = this.viewer;
    const bounds = viewport.getBounds(true);
    const scale = viewport.getContainerSize().x / bounds.width;
    const [, ySpacing, xSpacing] = this.field.spacing;
    return {
      scale,
      screenPixelsPerUnit: scale / xSpacing,
      toScreen: ([y, x]) => [(x / xSpacing + 0.5 - bounds.x) * scale, (y / ySpacing + 0.5 - bounds.y) * scale],
      toPoint: ({ x, y }) => [(y / scale + bounds.y - 0.5) * ySpacing, (x / scale + bounds.x - 0.5) * xSpacing],
    };
  }

  zoomBy(factor) {
    this.viewer.viewport.zoomBy(factor).applyConstraints();
  }

  /** Bring `particle` into view, large enough to judge. */
  revealParticle(particle, isImmediate) {
    const { viewport } = this.viewer;
    const [, ySpacing, xSpacing] = this.field.spacing;
    const [, height, width] = this.field.shape;
    const centre = new OpenSeadragon.Point(
      clamp(particle.x / xSpacing, 1, width - 1),
      clamp(particle.y / ySpacing, 1, height - 1),
    );
    const minZoom = MIN_REVEALED_SCREEN_RADIUS / (particle.radius / xSpacing) / viewport.getContainerSize().x;
    if (viewport.getZoom() < minZoom) viewport.zoomTo(2 * minZoom, null, isImmediate).panTo(centre, isImmediate);
    else if (!viewport.getBounds().containsPoint(centre)) viewport.panTo(centre, isImmediate);
  }
}
