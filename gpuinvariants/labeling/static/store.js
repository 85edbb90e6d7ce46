// The page's copy of the session, and the queue through which every edit is saved.
//
// Events: "change" for any new data, "membership" if particles came or went, "results" for a full update,
// "selection", "advance" once the selection has been dealt with, "tasks" and "status".

import { ConnectionError, fetchJson } from "./api.js";
import { Particle } from "./particle.js";

const POLL_INTERVAL_MS = 1000;
const events = new EventTarget();

export const store = {
  /** The latest Update of messages.py. */
  session: { revision: 0 },
  results: [],
  particles: [],
  selection: new Set(),
  current: null,
  /** Whether the page compares the particles' names with the retrained model's. */
  prefersProposals: false,
  message: "",
  error: null,
  pendingEditCount: 0,
};

export const emit = (...types) => types.forEach((type) => events.dispatchEvent(new Event(type)));
export const subscribe = (types, listener) => types.forEach((type) => events.addEventListener(type, () => listener()));
export const findParticle = ([resultIndex, id]) => store.results[resultIndex]?.particlesById.get(id);

export function select(particles, current = particles[0] ?? null) {
  store.selection = new Set(particles);
  store.current = current;
  emit("selection");
}

export function showMessage(message) {
  store.message = message;
  emit("status");
}

/** Show `error` until it is dismissed, which null does. */
export function showError(error) {
  store.error = error;
  emit("status");
}

function createResult(info, index) {
  const result = { ...info, index, particlesById: new Map() };
  result.fields = info.fields.map((field, fieldIndex) => ({ ...field, result, index: fieldIndex }));
  return result;
}

function applyReviews(reviews) {
  for (const [resultIndex, { complete, unsampled }] of Object.entries(reviews)) {
    const { fields } = store.results[resultIndex];
    for (const field of fields) Object.assign(field, { isComplete: false, unsampled: [] });
    for (const fieldIndex of complete) fields[fieldIndex].isComplete = true;
    for (const [fieldIndex, polygon] of unsampled) fields[fieldIndex].unsampled.push(polygon);
  }
}

/** Update the particles in place, so that views can keep references. Return whether any came or went. */
function applyParticles(update) {
  const removed = new Set(update.results ? store.particles : update.removed.map(findParticle).filter(Boolean));
  const previousCount = store.particles.length;
  for (const row of update.particles) {
    let particle = findParticle(row);
    if (!particle) {
      particle = new Particle();
      store.results[row[0]].particlesById.set(row[1], particle);
      store.particles.push(particle);
    }
    particle.update(row, store.results);
    removed.delete(particle);
  }
  if (removed.size === 0) return store.particles.length !== previousCount;
  for (const particle of removed) particle.result.particlesById.delete(particle.id);
  store.particles = store.particles.filter((particle) => !removed.has(particle));
  store.selection = store.selection.difference(removed);
  if (removed.has(store.current)) store.current = null;
  return true;
}

function applyUpdate(update) {
  const isChanged = update.revision !== store.session.revision;
  if (store.results.length === 0) store.results = update.results.map(createResult);
  applyReviews(update.reviews);
  const isMembershipChanged = applyParticles(update);
  store.session = { ...update, particles: null };
  if (store.error instanceof ConnectionError) showError(null);
  if (isMembershipChanged) emit("membership");
  if (update.results) emit("results");
  if (isChanged) emit("change");
  emit("tasks", "status");
}

// Requests are serialized, so that an undo follows what it undoes, and updates arrive in order.
let queue = Promise.resolve();
const enqueue = (request) => (queue = queue.then(request).catch(showError));

export const synchronize = () => enqueue(async () => applyUpdate(await fetchJson(`updates/${store.session.revision}`)));

/** Keep the page current with other tabs and with the background tasks. */
export async function pollForUpdates() {
  if (!document.hidden || store.results.length === 0) {
    await enqueue(async () => {
      const update = await fetchJson(`updates/${store.session.revision}`).catch((error) => {
        if (!store.error) showError(error);
      });
      if (update) applyUpdate(update);
    });
  }
  setTimeout(pollForUpdates, POLL_INTERVAL_MS);
}

/** Save an Edit of messages.py. `finish` runs after the response, whether or not the edit was saved. */
export function saveEdit(edit, finish = () => {}) {
  store.pendingEditCount += 1;
  emit("status");
  return enqueue(async () => {
    try {
      const update = await fetchJson(`edits/${store.session.revision}`, edit).finally(() => {
        store.pendingEditCount -= 1;
        finish();
      });
      store.message = update.message;
      applyUpdate(update);
      if (update.selection.length > 0) select(update.selection.map(findParticle));
    } catch (error) {
      store.message = "";
      showError(new Error(`Not saved: ${error.message}`));
      emit("change");
      if (!(error instanceof ConnectionError)) synchronize();
    }
  });
}

export async function startTask(name) {
  await enqueue(() => fetchJson(`tasks/${name}`, {}));
  await synchronize();
}
