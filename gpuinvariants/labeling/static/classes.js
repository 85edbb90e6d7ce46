// The classes of all results, with their counts, keys and colours.

import { foldCase } from "./particle.js";
import { store } from "./store.js";

export const SHORTCUT_KEYS = [..."1234567890"];
const SHORTCUT_HUES = [160, 45, 205, 320, 90, 20, 265, 185, 350, 65];

export function getShortcut(name) {
  const { shortcuts } = store.session;
  return SHORTCUT_KEYS.find((key) => key in shortcuts && foldCase(shortcuts[key]) === foldCase(name));
}

export function getClassColour(name) {
  const hashedHue = [...foldCase(name)].reduce((hash, character) => (hash * 131 + character.codePointAt(0)) % 360, 0);
  return `hsl(${SHORTCUT_HUES[SHORTCUT_KEYS.indexOf(getShortcut(name))] ?? hashedHue} 90% 70%)`;
}

/** Return the classes, those with a key first. Names that differ only in letter case are one class. */
export function listClasses() {
  const classesByKey = new Map();
  const classesBySpelling = new Map();
  function getClass(name) {
    if (!classesBySpelling.has(name)) {
      const key = foldCase(name);
      if (!classesByKey.has(key)) classesByKey.set(key, { key, name, count: 0, labelCount: 0, modelOnlyCount: 0 });
      classesBySpelling.set(name, classesByKey.get(key));
    }
    return classesBySpelling.get(name);
  }

  for (const name of Object.values(store.session.shortcuts)) getClass(name);
  for (const result of store.results) result.modelClasses.forEach(getClass);
  for (const particle of store.particles) {
    if (particle.isDeleted || !particle.name) continue;
    const entry = getClass(particle.name);
    if (particle.isCounted) entry.count += 1;
    if (particle.label) entry.labelCount += 1;
    else entry.modelOnlyCount += 1;
    if (particle.savedLabel && !particle.pendingChange) entry.name = particle.savedLabel;
  }

  const hasClass = (names, key) => names.some((name) => foldCase(name) === key);
  const classes = [...classesByKey.values()].map((entry) => ({
    ...entry,
    shortcut: getShortcut(entry.name),
    isNonPollen: hasClass([...store.session.nonPollen, ...store.session.fixedNonPollen], entry.key),
    isGroupFixed: hasClass(store.session.fixedNonPollen, entry.key),
  }));
  const getRank = ({ shortcut }) => (shortcut ? SHORTCUT_KEYS.indexOf(shortcut) : SHORTCUT_KEYS.length);
  return classes.sort((first, second) => getRank(first) - getRank(second) || first.key.localeCompare(second.key));
}
