// What a key or a button does to the selection.

import { emit, saveEdit, select, showMessage, store } from "./store.js";

let pendingCreation = null;

/** Save an edit that creates objects. They become the selection, and the next action waits for them. */
export function createObjects(edit) {
  select([]);
  const creation = saveEdit(edit).then(() => {
    if (pendingCreation === creation) pendingCreation = null;
  });
  pendingCreation = creation;
}

function withSelection(action) {
  const run = () => (store.selection.size > 0 ? action([...store.selection]) : showMessage("Select a particle first"));
  if (pendingCreation) pendingCreation.then(run);
  else run();
}

/** Show the labels at once, and save them. `getLabel` returns null to leave a particle as it is. */
function setLabels(particles, getLabel) {
  const pendingChanges = new Map();
  const changes = [];
  for (const particle of particles) {
    const label = getLabel(particle);
    if (label === null) continue;
    changes.push([particle.key, particle.label, label]);
    particle.pendingChange = { label };
    pendingChanges.set(particle, particle.pendingChange);
  }
  saveEdit({ type: "SetLabels", changes }, () => {
    for (const [particle, change] of pendingChanges) {
      if (particle.pendingChange === change) particle.pendingChange = null;
    }
    emit("change");
  });
  emit("change", "advance");
}

export const labelSelection = (label) => withSelection((particles) => setLabels(particles, () => label));

export function acceptSuggestions() {
  withSelection((particles) =>
    setLabels(particles, (particle) => (!particle.isDeleted && particle.getSuggestion(store.prefersProposals)) || null),
  );
}

export function toggleDeleted() {
  withSelection((particles) => {
    const isDeleted = particles.some((particle) => !particle.isDeleted);
    const changedParticles = particles.filter((particle) => particle.isDeleted !== isDeleted);
    saveEdit({ type: "SetDeleted", keys: changedParticles.map((particle) => particle.key), isDeleted });
    emit("advance");
  });
}

export const undo = () => saveEdit({ type: "Undo" });
export const redo = () => saveEdit({ type: "Redo" });
