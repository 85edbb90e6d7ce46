// The keys. No letter is a shortcut by itself: a letter starts a name.

import { acceptSuggestions, labelSelection, redo, toggleDeleted, undo } from "./actions.js";
import { focusNameField } from "./class-panel.js";
import { getElement } from "./dom.js";
import { stepParticleFocus, toggleEnlargement } from "./focus-view.js";
import { showMessage, store } from "./store.js";

const CONTROL_SELECTOR = "button, a, select, input";
const CONTROL_KEYS = {
  "button, a, [type=checkbox]": ["Enter", " "],
  "select, [type=range]": ["Enter", " ", "ArrowLeft", "ArrowRight", "ArrowUp", "ArrowDown", "Home", "End"],
};

function isHandledByTarget({ target, key }) {
  if (target.matches("input:not([type])") || document.querySelector("dialog[open]")) return true;
  return Object.entries(CONTROL_KEYS).some(([selector, keys]) => target.matches(selector) && keys.includes(key));
}

function pressDigit(key) {
  const name = store.session.shortcuts[key];
  if (name) labelSelection(name);
  else showMessage(`The key ${key} has no class yet. Type a name.`);
}

function findAction(event, view, switchView) {
  const { key, code } = event;
  const isAltGraph = event.getModifierState("AltGraph");
  if (event.altKey && !isAltGraph) {
    const action = { KeyV: switchView, KeyZ: () => toggleEnlargement(), ...view.altKeyActions }[code];
    return action ?? (key === "#" ? () => getElement("go-to").focus() : undefined); // some Mac layouts type it with Alt
  }
  if ((event.ctrlKey || event.metaKey) && !isAltGraph) {
    if (key.startsWith("Arrow")) return view.keyActions[key];
    return { z: event.shiftKey ? redo : undo, y: redo, a: view.selectAll }[key.toLowerCase()];
  }
  if (/^\d$/.test(key)) return () => pressDigit(key);
  const stepFocus = view.stepFocus ?? stepParticleFocus;
  return {
    Enter: focusNameField,
    " ": acceptSuggestions,
    Backspace: () => labelSelection(""),
    Delete: toggleDeleted,
    ",": () => stepFocus(-1),
    ".": () => stepFocus(1),
    "#": () => getElement("go-to").focus(),
    "?": () => getElement("help").showModal(),
    ...view.keyActions,
  }[key];
}

export function initializeKeyboard(getView, switchView) {
  document.addEventListener("keydown", (event) => {
    if (event.isComposing || isHandledByTarget(event)) return;
    if (event.key === "Escape") toggleEnlargement(false);
    const action = findAction(event, getView(), switchView);
    const isLetter = /^(\p{L}|Dead|Process)$/u.test(event.key) && !event.ctrlKey && !event.metaKey;
    if (action) {
      event.preventDefault();
      action(event);
    } else if (isLetter) {
      focusNameField(); // the browser then types the letter there
    }
  });

  // After the pointer has used a control, the keys return to the view.
  let isPointerActive = false;
  document.addEventListener("pointerdown", () => (isPointerActive = true), { capture: true });
  document.addEventListener("keydown", () => (isPointerActive = false), { capture: true });
  const releaseControl = ({ type, target }) => {
    const control = target.closest(CONTROL_SELECTOR);
    if (!isPointerActive || !control || control.closest("dialog") || control.matches("input:not([type])")) return;
    if (type === "change" || !control.matches("select")) control.blur();
  };
  document.addEventListener("click", releaseControl);
  document.addEventListener("change", releaseControl);
}
