// The Retrain button, and the bar with its progress and its outcome.

import { formatCount, getElement } from "./dom.js";
import { startTask, store, subscribe } from "./store.js";

function renderBar() {
  const { state, message } = store.session.tasks.retraining;
  const { modelPath } = store.session;
  getElement("retrain").disabled = state === "running";
  getElement("retraining").hidden = state === "idle";
  getElement("retraining").classList.toggle("failed", state === "failed");
  getElement("retraining-status").textContent = { running: `${message}…`, failed: `Retraining failed: ${message}` }[state] ?? message;
  const link = getElement("model-link");
  const button = getElement("show-differences");
  link.hidden = button.hidden = !modelPath;
  if (!modelPath) return;
  link.download = modelPath.split(/[\\/]/).at(-1);
  link.title = modelPath;
  const differences = store.particles.filter((particle) => particle.differsFromProposal);
  const findCount = differences.filter((particle) => particle.isCandidate).length;
  button.textContent = `Show ${formatCount(differences.length - findCount, "other name")} and ${formatCount(findCount, "new find")}`;
}

export function initializeRetraining(showDifferences) {
  getElement("retrain").onclick = () => startTask("retraining");
  getElement("show-differences").onclick = showDifferences;
  subscribe(["tasks"], renderBar);
}
