// A particle of a result, or an object that only the retrained model found.

export const foldCase = (name) => name.toLowerCase();
const isSameName = (first, second) => first === second || foldCase(first) === foldCase(second);
const omitRejection = (label) => (label === "unknown" ? "" : label);
const BACKGROUND_LABEL = "background";
const isBackground = (name) => name.length === BACKGROUND_LABEL.length && foldCase(name) === BACKGROUND_LABEL;

export class Particle {
  /** `{ label }` while a label is being saved. */
  pendingChange = null;
  /** The vertices (y, x), once outlines.js has loaded them. */
  outline = null;

  /** `row` is a ParticleRow of messages.py. */
  update(row, results) {
    const previousVersion = this.outlineVersion;
    this.result = results[row[0]];
    this.id = row[1];
    this.field = this.result.fields[row[2]];
    this.layer = row[3];
    this.y = row[4];
    this.x = row[5];
    this.radius = row[6];
    this.savedLabel = row[7];
    this.modelLabel = omitRejection(row[8]);
    this.certainty = row[9];
    this.isSampled = row[10];
    this.isDeleted = row[11];
    this.outlineVersion = row[12];
    this.proposedLabel = omitRejection(row[13]);
    this.proposedCertainty = row[14];
    this.cluster = row[15];
    if (this.outlineVersion !== previousVersion) this.outline = null;
  }

  get key() {
    return [this.result.index, this.id];
  }

  get url() {
    return `results/${this.result.index}/particles/${this.id}/${this.outlineVersion}`;
  }

  get isCandidate() {
    return this.id < 0;
  }

  /** A person's label, or "". */
  get label() {
    return this.pendingChange?.label ?? this.savedLabel;
  }

  /** The name under which it counts, or "". */
  get name() {
    return this.label || this.modelLabel;
  }

  get isCounted() {
    return this.isSampled && !this.isDeleted && !isBackground(this.name);
  }

  get isReviewed() {
    return !this.isCandidate && (this.label !== "" || this.field.isComplete);
  }

  get disagreesWithModel() {
    return this.label !== "" && this.certainty !== null && !isSameName(this.label, this.modelLabel);
  }

  get differsFromProposal() {
    if (this.proposedCertainty === null || this.isDeleted) return false;
    return !isSameName(this.name, this.proposedLabel) && !(this.name === "" && isBackground(this.proposedLabel));
  }

  /** The name that Accept gives. The retrained model's replaces another only where the page compares the two. */
  getSuggestion(prefersProposal) {
    return prefersProposal ? this.proposedLabel : this.name || this.proposedLabel;
  }

  getCertainty(prefersProposal) {
    return prefersProposal ? this.proposedCertainty : (this.certainty ?? this.proposedCertainty);
  }
}
