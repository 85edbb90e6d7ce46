// The name field, the list of classes, and the dialog that renames or merges one.

import { labelSelection } from "./actions.js";
import { SHORTCUT_KEYS, getClassColour, listClasses } from "./classes.js";
import { createElement, formatCount, getElement, renderOncePerFrame, setOptions } from "./dom.js";
import { foldCase } from "./particle.js";
import { saveEdit, store, subscribe } from "./store.js";

const nameField = getElement("name");
const list = getElement("names");
const dialog = getElement("class-dialog");
const form = getElement("class-form");
const itemsByKey = new Map();
let classes = [];

export const focusNameField = () => nameField.focus();

function createItem(key) {
  const getEntry = () => classes.find((entry) => entry.key === key);
  const assignButton = createElement(
    "button",
    { className: "assign", onclick: () => labelSelection(getEntry().name) },
    createElement("span", { className: "class-name" }, createElement("kbd"), createElement("span")),
    createElement("span", { className: "label-count" }),
    createElement("span", { className: "count" }),
  );
  const editButton = createElement("button", { className: "edit", onclick: () => openDialog(getEntry()) }, "✎");
  return createElement("li", {}, assignButton, editButton);
}

function updateItem(item, entry) {
  item.classList.toggle("non-pollen", entry.isNonPollen);
  item.style.setProperty("--class-colour", getClassColour(entry.name));
  item.querySelector("kbd").textContent = entry.shortcut ?? "";
  item.querySelector("kbd + span").textContent = entry.name;
  item.querySelector(".label-count").textContent = entry.labelCount.toLocaleString("en");
  item.querySelector(".count").textContent = entry.count.toLocaleString("en");
  item.querySelector(".assign").title = entry.isNonPollen ? `${entry.name} (not pollen)` : entry.name;
  const editButton = item.querySelector(".edit");
  editButton.title = editButton.ariaLabel = `Rename or merge ${entry.name}`;
}

const findMatchingClasses = () => classes.filter(({ key }) => key.includes(foldCase(nameField.value.trim())));

/** Items are reused, so that a button keeps the keyboard's focus. */
function renderList() {
  const items = findMatchingClasses().map((entry) => {
    if (!itemsByKey.has(entry.key)) itemsByKey.set(entry.key, createItem(entry.key));
    updateItem(itemsByKey.get(entry.key), entry);
    return itemsByKey.get(entry.key);
  });
  const isUnchanged = items.length === list.children.length && items.every((item, index) => item === list.children[index]);
  if (!isUnchanged) list.replaceChildren(...items);
}

function describeEffect(entry) {
  const newKey = foldCase(form.elements.newName.value.trim());
  const target = classes.find(({ key }) => key === newKey && key !== entry.key);
  const labels = formatCount(entry.labelCount, "label");
  getElement("class-effect").textContent = target
    ? `Merges ${labels} into ${target.name}.`
    : `Applies to ${labels}. Enter another class's name to merge the two.`;
  form.elements.shortcut.disabled = Boolean(target);
  form.elements.isNonPollen.disabled = Boolean(target) || entry.isGroupFixed;
}

function openDialog(entry) {
  const { newName, shortcut, isNonPollen, includesModelLabels } = form.elements;
  const { shortcuts } = store.session;
  setOptions(shortcut, [["", "None"], ...SHORTCUT_KEYS.map((key) => [key, `${key} ${shortcuts[key] ?? "(free)"}`])]);
  getElement("class-names").replaceChildren(...classes.map(({ name }) => new Option("", name)));
  getElement("class-title").textContent = `Edit ${entry.name}`;
  getElement("model-labels-option").hidden = entry.modelOnlyCount === 0;
  getElement("model-labels-caption").textContent =
    `Also label the ${formatCount(entry.modelOnlyCount, "particle")} that only the model calls ${entry.name}. ` +
    "They then count as reviewed.";
  newName.value = entry.name;
  shortcut.value = entry.shortcut ?? "";
  isNonPollen.checked = entry.isNonPollen;
  includesModelLabels.checked = false;
  newName.oninput = () => describeEffect(entry);
  describeEffect(entry);
  form.onsubmit = ({ submitter }) => {
    if (submitter.value !== "save") return;
    saveEdit({
      type: "EditClass",
      name: entry.name,
      newName: newName.value,
      shortcut: shortcut.value,
      isNonPollen: isNonPollen.checked && (!entry.isGroupFixed || foldCase(newName.value) !== entry.key),
      includesModelLabels: includesModelLabels.checked,
    });
  };
  dialog.showModal();
  newName.select();
}

function handleNameKey(event) {
  if (event.isComposing) return;
  const text = nameField.value.trim();
  if (event.key === "Tab" && text && !event.shiftKey) {
    const matches = findMatchingClasses();
    nameField.value = (matches.find(({ key }) => key.startsWith(foldCase(text))) ?? matches[0])?.name ?? text;
  } else if (event.key === "Enter" || event.key === "Escape") {
    if (event.key === "Enter" && text) labelSelection(text);
    nameField.blur();
  } else {
    return;
  }
  event.preventDefault();
}

export function initializeClassPanel() {
  const render = renderOncePerFrame(() => {
    classes = listClasses();
    renderList();
  });
  subscribe(["change"], render);
  nameField.onkeydown = handleNameKey;
  nameField.oninput = renderList;
  nameField.onblur = () => {
    nameField.value = "";
    renderList();
  };
  // Without this, the name field's blur would restore the whole list and move the button under the pointer.
  list.onmousedown = (event) => document.activeElement === nameField && event.preventDefault();
  list.onclick = () => nameField.blur();
  dialog.onclose = () => document.activeElement.blur();
}
