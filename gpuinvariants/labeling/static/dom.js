// Helpers for the document. Users' text only ever becomes text nodes and properties, never markup.

export const getElement = (id) => document.getElementById(id);

export function createElement(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

/** Replace the options of a select with `[value, caption]` pairs. It keeps its value, and is untouched if they are equal. */
export function setOptions(select, entries) {
  const { options, value } = select;
  const isEqual = ([key, caption], index) => options[index].value === String(key) && options[index].textContent === caption;
  if (options.length === entries.length && entries.every(isEqual)) return;
  select.replaceChildren(...entries.map(([key, caption]) => new Option(caption, key)));
  select.value = value;
  if (select.selectedIndex < 0) select.selectedIndex = 0;
}

export const clamp = (value, min, max) => Math.min(Math.max(value, min), max);

export const formatCount = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

/** Return a function that calls `render` before the next frame, once however often it is called. */
export function renderOncePerFrame(render) {
  let isScheduled = false;
  return () => {
    if (isScheduled) return;
    isScheduled = true;
    requestAnimationFrame(() => {
      isScheduled = false;
      render();
    });
  };
}

/** Show a round length of at most `maxWidth` screen pixels, in µm if the field has a pixel size. */
export function renderScaleBar(element, field, imagePixelsPerScreenPixel, maxWidth) {
  const lengthPerScreenPixel = imagePixelsPerScreenPixel * (field.micrometresPerPixel ?? 1);
  const maxLength = maxWidth * lengthPerScreenPixel;
  const decade = 10 ** Math.floor(Math.log10(maxLength));
  const length = Number(([5, 2, 1].find((step) => step * decade <= maxLength) * decade).toPrecision(1));
  const unit = field.micrometresPerPixel ? "µm" : "px";
  element.style.width = `${length / lengthPerScreenPixel}px`;
  element.textContent = unit === "µm" && length >= 1000 ? `${length / 1000} mm` : `${length} ${unit}`;
}

const WHEEL_PIXELS_PER_STEP = 50;
const MIN_WHEEL_INTERVAL_MS = 70;

/** Return a wheel handler that calls `step(±1)`. A trackpad's many small events add up, and its rate is limited. */
export function createWheelHandler(step) {
  let distance = 0;
  let lastStepTime = -Infinity;
  return (event) => {
    event.preventDefault();
    event.stopPropagation();
    const delta = event.deltaY || event.deltaX; // with Shift, browsers report a horizontal movement
    if (Math.sign(delta) !== Math.sign(distance)) distance = 0;
    distance += event.deltaMode === WheelEvent.DOM_DELTA_PIXEL ? delta : delta * WHEEL_PIXELS_PER_STEP;
    if (Math.abs(distance) < WHEEL_PIXELS_PER_STEP || event.timeStamp - lastStepTime < MIN_WHEEL_INTERVAL_MS) return;
    step(Math.sign(distance));
    distance = 0;
    lastStepTime = event.timeStamp;
  };
}
