// Draws a field's outlines, names and uncounted areas over its image.

import { getClassColour } from "./classes.js";
import { loadOutlines } from "./outlines.js";
import { store } from "./store.js";

const MIN_OUTLINE_RADIUS = 5; // screen pixels; a smaller object is drawn as a dot
const MIN_CAPTION_RADIUS = 11;
const MAX_OUTLINE_COUNT = 1500;
const HANDLE_SIZE = 9;
const UNNAMED_COLOUR = "#ffffff";
const CANDIDATE_COLOUR = "#ff4fd8";
const DELETED_COLOUR = "#ff5a4d";
const SELECTION_COLOUR = "#1560d0";

export const getRectangleCorners = ([top, left, bottom, right]) => [[top, left], [top, right], [bottom, right], [bottom, left]];

/** Return the point at which `particle` is resized. */
export const getHandlePoint = ({ y, x, radius }) => [y + radius, x + radius];

function tracePath(context, points, toScreen) {
  for (const [index, point] of points.entries()) context[index === 0 ? "moveTo" : "lineTo"](...toScreen(point));
  context.closePath();
}

/** A dark line under the colour keeps it visible on any background. */
function strokePath(context, colour, width, dashes = []) {
  context.setLineDash(dashes);
  Object.assign(context, { strokeStyle: "#0008", lineWidth: width + 1.5 }).stroke();
  Object.assign(context, { strokeStyle: colour, lineWidth: width }).stroke();
  context.setLineDash([]);
}

function drawCaption(context, text, [x, y], colour, isLabel) {
  context.font = `${isLabel ? "bold" : "italic"} 12px system-ui, sans-serif`;
  const { width } = context.measureText(text);
  context.fillStyle = "#000b";
  context.fillRect(x - width / 2 - 4, y - 16, width + 8, 16);
  Object.assign(context, { fillStyle: colour, textAlign: "center" }).fillText(text, x, y - 4);
}

function drawAreas(context, field, toScreen) {
  const [, height, width] = field.shape;
  const [, ySpacing, xSpacing] = field.spacing;
  const getInsetField = (margin) =>
    getRectangleCorners([
      margin - ySpacing / 2,
      margin - xSpacing / 2,
      (height - 0.5) * ySpacing - margin,
      (width - 0.5) * xSpacing - margin,
    ]);
  context.beginPath();
  tracePath(context, getInsetField(field.result.margin), toScreen);
  if (field.result.margin > 0) strokePath(context, "#fff9", 1, [6, 6]);
  tracePath(context, getInsetField(0), toScreen);
  Object.assign(context, { fillStyle: "#0002" }).fill("evenodd");

  for (const polygon of [...field.gaps.map(getRectangleCorners), ...field.unsampled]) {
    context.beginPath();
    tracePath(context, polygon, toScreen);
    Object.assign(context, { fillStyle: "#20242c88" }).fill();
    strokePath(context, "#fff", 1);
  }
  for (const polygon of field.unsampled) {
    const centre = [0, 1].map((axis) => polygon.reduce((sum, point) => sum + point[axis], 0) / polygon.length);
    drawCaption(context, "not sampled", toScreen(centre), "#fff", false);
  }
}

function drawParticle(context, particle, colour, { toScreen, screenPixelsPerUnit }) {
  const [x, y] = toScreen([particle.y, particle.x]);
  const radius = particle.radius * screenPixelsPerUnit;
  context.beginPath();
  if (particle.outline) tracePath(context, particle.outline, toScreen);
  else context.arc(x, y, radius, 0, 2 * Math.PI);
  if (store.selection.has(particle)) strokePath(context, SELECTION_COLOUR, 6);
  strokePath(context, colour, particle.isDeleted ? 1 : 1.75, particle.isCounted ? [] : [5, 4]);

  const suggestion = particle.getSuggestion(false);
  let caption = particle.label || (suggestion && `${suggestion}?`);
  if (caption && !particle.name) caption = `new: ${caption}`; // the retrained model's, which does not count
  if (particle.isDeleted) caption = store.selection.has(particle) ? "deleted" : "";
  if (caption && radius >= MIN_CAPTION_RADIUS) {
    drawCaption(context, caption, [x, Math.max(y - radius - 4, 16)], colour, particle.label !== "");
  }
}

function drawParticles(context, particles, transform, onOutlinesLoaded) {
  const { clientWidth, clientHeight } = context.canvas;
  const colours = new Map([["", UNNAMED_COLOUR]]);
  const getColour = (particle) => {
    if (particle.isDeleted) return DELETED_COLOUR;
    if (particle.isCandidate) return CANDIDATE_COLOUR;
    if (!colours.has(particle.name)) colours.set(particle.name, getClassColour(particle.name));
    return colours.get(particle.name);
  };
  const drawDot = (particle) => {
    const [x, y] = transform.toScreen([particle.y, particle.x]);
    context.fillStyle = getColour(particle);
    if (!particle.isDeleted) context.fillRect(x - 1.5, y - 1.5, 3, 3);
  };

  const [top, left] = transform.toPoint({ x: 0, y: 0 });
  const [bottom, right] = transform.toPoint({ x: clientWidth, y: clientHeight });
  const visibleParticles = particles.filter(
    ({ y, x, radius }) => y > top - 2 * radius && y < bottom + 2 * radius && x > left - 2 * radius && x < right + 2 * radius,
  );
  const isLarge = (particle) => particle.radius * transform.screenPixelsPerUnit >= MIN_OUTLINE_RADIUS;
  const largeParticles = visibleParticles.filter(isLarge);
  if (largeParticles.length > MAX_OUTLINE_COUNT) return visibleParticles.forEach(drawDot);
  visibleParticles.filter((particle) => !isLarge(particle)).forEach(drawDot);
  for (const particle of largeParticles) drawParticle(context, particle, getColour(particle), transform);
  return loadOutlines(largeParticles).then((isLoaded) => isLoaded && onOutlinesLoaded());
}

/**
 * `scene` has the `field`, its `particles`, the viewer's `transform`, the `resizableParticle` and the points of the
 * `sketch` that is being drawn. Without a scene the canvas is cleared.
 */
export function drawOverlay(canvas, scene, onOutlinesLoaded) {
  canvas.width = canvas.clientWidth * devicePixelRatio;
  canvas.height = canvas.clientHeight * devicePixelRatio;
  if (!scene) return;
  const { field, particles, transform, resizableParticle, sketch } = scene;
  const context = canvas.getContext("2d");
  context.scale(devicePixelRatio, devicePixelRatio);
  context.lineJoin = "round";
  drawAreas(context, field, transform.toScreen);
  drawParticles(context, particles, transform, onOutlinesLoaded);
  if (sketch) {
    context.beginPath();
    tracePath(context, sketch, transform.toScreen);
    strokePath(context, "#fff", 2);
  } else if (resizableParticle) {
    const [x, y] = transform.toScreen(getHandlePoint(resizableParticle));
    context.beginPath();
    context.rect(x - HANDLE_SIZE / 2, y - HANDLE_SIZE / 2, HANDLE_SIZE, HANDLE_SIZE);
    Object.assign(context, { fillStyle: "#fff" }).fill();
    strokePath(context, SELECTION_COLOUR, 2);
  }
}
