// The footer and the error banner, which are always on the screen.

import { redo, undo } from "./actions.js";
import { formatCount, getElement, renderOncePerFrame } from "./dom.js";
import { showError, store, subscribe } from "./store.js";

function describeSaveState() {
  const recount = store.session.tasks?.recount;
  if (store.pendingEditCount > 0) return "Saving…";
  if (store.error?.message.startsWith("Not saved")) return "Not saved";
  if (recount?.state === "failed") return `Saved, but the counts are out of date: ${recount.message}`;
  return recount?.state === "running" ? "Saved, counting…" : "Saved";
}

function renderStatus() {
  getElement("error").hidden = !store.error;
  getElement("error-text").textContent = store.error?.message ?? "";
  getElement("status").textContent = getElement("status").title = store.message;
  getElement("save-state").textContent = describeSaveState();
  getElement("save-state").classList.toggle("failed", /^Not|out of date/.test(describeSaveState()));
  for (const name of ["undo", "redo"]) {
    getElement(name).disabled = !store.session[name];
    getElement(name).title = store.session[name] ?? "";
  }
}

function renderProgress() {
  const particles = store.particles.filter((particle) => !particle.isDeleted && !particle.isCandidate);
  const reviewedCount = particles.filter((particle) => particle.isReviewed).length;
  const fields = store.results.flatMap((result) => result.fields);
  const completeCount = fields.filter((field) => field.isComplete).length;
  getElement("progress").textContent =
    `${reviewedCount.toLocaleString("en")} of ${formatCount(particles.length, "particle")} reviewed · ` +
    `${completeCount} of ${formatCount(fields.length, "field")} complete`;
}

export function initializeStatusBar() {
  getElement("undo").onclick = undo;
  getElement("redo").onclick = redo;
  getElement("dismiss-error").onclick = () => showError(null);
  subscribe(["status"], renderStatus);
  subscribe(["change"], renderOncePerFrame(renderProgress));
  addEventListener("beforeunload", (event) => store.pendingEditCount > 0 && event.preventDefault());
}
