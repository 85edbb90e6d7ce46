// Which particles the gallery shows, and in which groups and order.

import { foldCase } from "./particle.js";
import { store } from "./store.js";

const STATE_FILTERS = {
  all: (particle) => !particle.isCandidate,
  unreviewed: (particle) => !particle.isCandidate && !particle.isReviewed,
  labelled: (particle) => particle.label !== "",
  disagreeing: (particle) => particle.disagreesWithModel,
  differences: (particle) => particle.differsFromProposal,
  drawn: (particle) => !particle.isCandidate && particle.outlineVersion !== 0,
  deleted: () => true,
};

const getShownName = (particle) => particle.getSuggestion(store.prefersProposals);
const getCertainty = (particle) => particle.getCertainty(store.prefersProposals);
const prefixResult = ({ result }, text) => (store.results.length > 1 ? `${result.name} · ${text}` : text);

const GROUPINGS = {
  class: { getKey: (particle) => foldCase(getShownName(particle)), getTitle: (particle) => getShownName(particle) || "No name" },
  similarity: {
    getKey: (particle) => `${particle.result.index}/${particle.cluster}`,
    getTitle: (particle) => prefixResult(particle, particle.cluster === null ? "Not compared" : `Group ${particle.cluster + 1}`),
  },
  field: { getKey: (particle) => particle.field, getTitle: (particle) => prefixResult(particle, particle.field.name) },
  none: { getKey: () => "", getTitle: () => "Most doubtful first" },
};

/** Return the certainty below which `percent` of the particles lie, or Infinity for all. */
function findMaxCertainty(particles, percent) {
  if (percent === 100) return Infinity;
  const values = Float64Array.from(particles.map(getCertainty).filter((value) => value !== null)).sort();
  return values[Math.ceil((values.length * percent) / 100) - 1] ?? Infinity;
}

/** Reviewed particles come last, except where they are compared with the retrained model. */
function sortByDoubt(particles) {
  const entries = particles.map((particle) => ({
    particle,
    isSettled: particle.isReviewed && !store.prefersProposals,
    certainty: getCertainty(particle) ?? 0,
  }));
  entries.sort((first, second) => first.isSettled - second.isSettled || first.certainty - second.certainty);
  return entries.map(({ particle }) => particle);
}

/** Return the groups, as `{ title, particles }`, and the largest certainty that `filters` admit. */
export function arrangeParticles({ state, className, result, grouping, certainty }) {
  const hasClass = (particle) => [particle.name, getShownName(particle)].some((name) => foldCase(name) === className);
  const matches = store.particles.filter(
    (particle) =>
      particle.isDeleted === (state === "deleted") &&
      STATE_FILTERS[state](particle) &&
      (className === null || hasClass(particle)) &&
      (result === null || particle.result.index === result),
  );
  const maxCertainty = findMaxCertainty(matches, certainty);
  const particles = sortByDoubt(matches.filter((particle) => (getCertainty(particle) ?? Infinity) <= maxCertainty));

  // The groups are in the order of their most doubtful particles, and fields in their own order.
  const { getKey, getTitle } = GROUPINGS[grouping];
  const groups = [...Map.groupBy(particles, getKey).values()];
  if (grouping === "field") {
    groups.sort(([first], [second]) => first.result.index - second.result.index || first.field.index - second.field.index);
  }
  return { groups: groups.map((members) => ({ title: getTitle(members[0]), particles: members })), maxCertainty };
}
