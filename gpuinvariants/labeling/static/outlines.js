// Outlines are loaded for the particles that are on the screen.

import { fetchJson } from "./api.js";

const requestedParticles = new Set();

/** Set `outline` on each of `particles`. Return whether any was loaded. */
export async function loadOutlines(particles) {
  const missing = particles.filter((particle) => !particle.outline && !requestedParticles.has(particle));
  if (missing.length === 0) return false;
  const versions = missing.map((particle) => particle.outlineVersion);
  for (const particle of missing) requestedParticles.add(particle);
  const outlines = await fetchJson("outlines", missing.map((particle) => particle.key)).catch(() => []);
  for (const [index, particle] of missing.entries()) {
    requestedParticles.delete(particle);
    if (particle.outlineVersion === versions[index]) particle.outline = outlines[index] ?? null;
  }
  return outlines.some(Boolean);
}
