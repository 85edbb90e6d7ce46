// What a click and a drag do in the field.
//
// A tool has a `hint`, `click(point, context)` and `startDrag(point, context)`. The latter returns null to pan, or
// `{ getSketch(points), finish(points) }`. `context` has the `field`, its `particles`, the shown `layer`, the `label`
// of added objects, the `resizableParticle`, the `tolerance` of a hit, and `isExtending` if Ctrl or Shift is held.

import { createObjects } from "./actions.js";
import { getHandlePoint, getRectangleCorners } from "./field-overlay.js";
import { saveEdit, select, showMessage, store } from "./store.js";

const measureDistance = (first, second) => Math.hypot(first[0] - second[0], first[1] - second[1]);
const getCentre = ({ y, x }) => [y, x];
const locateEdit = ({ field }) => ({ result: field.result.index, field: field.index });

function isInPolygon([y, x], polygon) {
  let isInside = false;
  for (const [index, [startY, startX]] of polygon.entries()) {
    const [endY, endX] = polygon.at(index - 1);
    const crossesRow = startY > y !== endY > y;
    if (crossesRow && x < startX + ((y - startY) / (endY - startY)) * (endX - startX)) isInside = !isInside;
  }
  return isInside;
}

/** Return the smallest of the particles at `point`. A deleted one is found only where there is no other. */
function findParticleAt(point, { particles, tolerance }) {
  const hits = particles.filter((particle) => {
    const distance = measureDistance(point, getCentre(particle));
    return distance < tolerance || (particle.outline ? isInPolygon(point, particle.outline) : distance < particle.radius);
  });
  return hits.sort((first, second) => first.isDeleted - second.isDeleted || first.radius - second.radius)[0];
}

function selectAt(point, context) {
  const particle = findParticleAt(point, context);
  if (!context.isExtending) select(particle ? [particle] : []);
  else if (particle) select([...store.selection.symmetricDifference(new Set([particle]))], particle);
}

/** `getTransform(point)` returns the particle's new centre and its scale, for the pointer at `point`. */
function createTransformDrag(particle, getTransform) {
  return {
    getSketch(points) {
      const { centre, scale } = getTransform(points.at(-1));
      return particle.outline?.map(([y, x]) => [centre[0] + (y - particle.y) * scale, centre[1] + (x - particle.x) * scale]);
    },
    finish: (points) => saveEdit({ type: "TransformObject", key: particle.key, ...getTransform(points.at(-1)) }),
  };
}

function startMoveOrResize(start, context) {
  const particle = context.resizableParticle;
  if (!particle) return null;
  const centre = getCentre(particle);
  if (measureDistance(start, getHandlePoint(particle)) < 2 * context.tolerance) {
    return createTransformDrag(particle, (point) => ({
      centre,
      scale: Math.max(measureDistance(point, centre) / measureDistance(start, centre), 0.1),
    }));
  }
  if (findParticleAt(start, context) !== particle) return null;
  return createTransformDrag(particle, (point) => ({
    centre: centre.map((position, axis) => position + point[axis] - start[axis]),
    scale: 1,
  }));
}

function addObject(context, point, polygon = null) {
  createObjects({ type: "AddObject", ...locateEdit(context), point, polygon, layer: context.layer, label: context.label });
}

const getMeanPoint = (points) => [0, 1].map((axis) => points.reduce((sum, point) => sum + point[axis], 0) / points.length);
const getEnds = (points) => [points[0], points.at(-1)];
const getRectangle = (points) => getRectangleCorners(getEnds(points).flat());

/** A stroke of fewer than three points is ignored. */
function createOutlineDrag(finish) {
  return { getSketch: (points) => points, finish: (points) => points.length >= 3 && finish(points) };
}

export const TOOLS = {
  select: {
    hint: "Drag to pan, and scroll to zoom. Drag a selected object to move it, or its handle to resize it.",
    click: selectAt,
    startDrag: startMoveOrResize,
  },
  add: {
    hint: "Click a missed object, or draw around it. With Shift, dragging pans.",
    click(point, context) {
      const particle = findParticleAt(point, context);
      if (!particle || particle.isDeleted) return addObject(context, point);
      select([particle]);
      return showMessage("That object has an outline. Draw around another object that overlaps it.");
    },
    startDrag: (_, context) => createOutlineDrag((points) => addObject(context, getMeanPoint(points), points)),
  },
  redraw: {
    hint: "Select an object, and draw its outline anew.",
    click: selectAt,
    startDrag(_, { resizableParticle }) {
      if (!resizableParticle) return null;
      return createOutlineDrag((polygon) => saveEdit({ type: "RedrawObject", key: resizableParticle.key, polygon }));
    },
  },
  split: {
    hint: "Drag a line across an outline that holds two objects.",
    click: selectAt,
    startDrag: (_, context) => ({
      getSketch: getEnds,
      finish(points) {
        const line = getEnds(points);
        const particle = findParticleAt(getMeanPoint(line), context) ?? context.resizableParticle;
        if (particle) createObjects({ type: "SplitObject", key: particle.key, line });
        else showMessage("The middle of the line must lie in the object");
      },
    }),
  },
  unsampled: {
    hint: "Drag over a bubble or a gap: it counts neither as area nor for its particles. Click an area to remove it.",
    click(point, context) {
      const polygon = context.field.unsampled.findLast((area) => isInPolygon(point, area));
      if (polygon) saveEdit({ type: "RemoveUnsampledArea", ...locateEdit(context), polygon });
    },
    startDrag: (_, context) => ({
      getSketch: getRectangle,
      finish: (points) => saveEdit({ type: "AddUnsampledArea", ...locateEdit(context), polygon: getRectangle(points) }),
    }),
  },
};
