"""The state that all tabs of the review page share: the results, the undo history and the background tasks.

Each change increases `revision`, and a tab asks for what has changed since the revision that it shows.
"""

import itertools
import threading
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import msgspec

from gpuinvariants.backend import choose_backend
from gpuinvariants.errors import InputError
from gpuinvariants.io.crop_store import open_crop_store
from gpuinvariants.io.directory_lock import hold_directory
from gpuinvariants.io.discovery import InputPaths, find_result_directories
from gpuinvariants.io.labels import read_review_hash
from gpuinvariants.io.results import read_run
from gpuinvariants.labeling import messages
from gpuinvariants.labeling.edits import Transaction, TransactionBuilder, assign_shortcuts, list_class_names
from gpuinvariants.labeling.field_images import FieldImageCache
from gpuinvariants.labeling.messages import ParticleKey, Update
from gpuinvariants.labeling.open_result import OpenResult, escape_file_name
from gpuinvariants.labeling.patches import apply_patch, invert_patch
from gpuinvariants.labeling.tasks import BackgroundTask, ProgressCallback, Recounter
from gpuinvariants.learning.extraction import BatchRunner
from gpuinvariants.types import BackendChoice

MAX_PARTICLE_COUNT = 200_000
_MAX_UNDO_STEPS = 1000


def _get_distinct_names(directories: Sequence[Path]) -> list[str]:
    """Return the end of each path: its last two parts, and more where that leaves two alike."""
    paths = [directory.resolve() for directory in directories]
    names: list[str] = []
    for part_count in itertools.count(2):
        names = [Path(*path.parts[-part_count:]).as_posix() for path in paths]
        if max(Counter(names).values()) == 1:
            break
    return names


class ReviewSession:
    """Each result's labels.json is the only record of its review. An edit is on disk before its response is sent."""

    def __init__(
        self, results: list[OpenResult], backend: BackendChoice, threads: int | None, weights: Path | None
    ) -> None:
        self.results = results
        self._backend = backend
        self._threads = threads
        self._weights = weights
        self._lock = threading.RLock()
        self._revision = 1
        self._full_update_revision = 1
        self._particle_revisions: dict[ParticleKey, int] = {}
        self._result_revisions = [1] * len(results)
        self._hidden_candidates: set[ParticleKey] = set()
        self._candidate_ids = itertools.count(-1, -1)
        self._undo_stack = deque[Transaction](maxlen=_MAX_UNDO_STEPS)
        self._redo_stack = deque[Transaction]()
        self._shortcuts = self._load_shortcuts()
        self.model_path: Path | None = None
        self.tasks = {"similarity": BackgroundTask(self._cluster), "retraining": BackgroundTask(self._retrain)}
        self._recounter = Recounter()
        for result in results:
            counted_review = result.run["review"]
            if read_review_hash(result.directory) != (counted_review["sha256"] if counted_review else None):
                self._recounter.schedule(result.directory)

    def close(self) -> None:
        for task in self.tasks.values():
            task.cancel()
        with self._lock:
            self._recounter.close()

    def _load_shortcuts(self) -> dict[str, str]:
        """Each save stores all digits, so the latest labels.json has them."""
        latest_result = max(self.results, key=lambda result: result.modification_time)
        return latest_result.review.shortcuts or assign_shortcuts({}, list_class_names(self.results))

    def _record_changes(self, result_index: int, particle_ids: Iterable[int]) -> None:
        self._revision += 1
        self._result_revisions[result_index] = self._revision
        self._particle_revisions |= {(result_index, particle_id): self._revision for particle_id in particle_ids}

    def _require_full_update(self) -> None:
        with self._lock:
            self._revision += 1
            self._full_update_revision = self._revision
            self._particle_revisions.clear()

    def _reload_changed_reviews(self) -> None:
        for result in self.results:
            if result.reload_if_changed():
                self._undo_stack.clear()
                self._redo_stack.clear()
                self._shortcuts = self._load_shortcuts()
                self._require_full_update()

    def _commit(self, transaction: Transaction, history: deque[Transaction]) -> None:
        """Save `transaction`, and append its inverse to `history`, even if only some of its results are saved."""
        inverse = Transaction(description=transaction.description, shortcuts=self._shortcuts)
        try:
            for result_index, patch in transaction.patches.items():
                result = self.results[result_index]
                inverse_patch = invert_patch(result.review, patch)
                review = apply_patch(result.review, patch)
                result.save_review(msgspec.structs.replace(review, shortcuts=transaction.shortcuts))
                inverse.patches[result_index] = inverse_patch
                self._shortcuts = transaction.shortcuts
                changed_ids = patch.particle_ids
                if patch.changes_geometry:
                    sampled_ids = set(result.particles.ids[result.particles.counted].tolist())
                    result.update_geometry()
                    changed_ids |= sampled_ids ^ set(result.particles.ids[result.particles.counted].tolist())
                self._record_changes(result_index, changed_ids)
                self._recounter.schedule(result.directory)
            for key, is_hidden in transaction.is_hidden.items():
                inverse.is_hidden[key] = key in self._hidden_candidates
                (self._hidden_candidates.add if is_hidden else self._hidden_candidates.discard)(key)
                self._record_changes(key[0], [key[1]])
        finally:
            if inverse.patches or inverse.is_hidden:
                history.append(inverse)

    def _revert(self, source: deque[Transaction], target: deque[Transaction], verb: str) -> str:
        if not source:
            return f"Nothing to {verb}"
        transaction = source[-1]
        self._commit(transaction, target)
        source.pop()
        return f"{verb.capitalize()}ne: {transaction.description}"

    def apply_edit(self, edit: messages.AnyEdit, since_revision: int) -> Update:
        """Save an edit. If it raises `InputError` or `OSError`, the page must say that it was not saved."""
        with self._lock:
            self._reload_changed_reviews()
            selection = []
            if isinstance(edit, messages.Undo):
                message = self._revert(self._undo_stack, self._redo_stack, "undo")
            elif isinstance(edit, messages.Redo):
                message = self._revert(self._redo_stack, self._undo_stack, "redo")
            else:
                transaction = TransactionBuilder(self.results, self._shortcuts).build(edit)
                if not self._hidden_candidates.isdisjoint(transaction.is_hidden):
                    raise InputError("A proposed object has already been accepted or dismissed.")
                self._commit(transaction, self._undo_stack)
                if transaction.patches or transaction.is_hidden:
                    self._redo_stack.clear()
                message = transaction.description
                selection = transaction.created_keys
            update = self.get_update(since_revision)
        return msgspec.structs.replace(update, message=escape_file_name(message), selection=selection)

    def get_update(self, since_revision: int) -> Update:
        with self._lock:
            self._reload_changed_reviews()
            is_full = since_revision < self._full_update_revision
            changed_results = [
                result for result in self.results if is_full or self._result_revisions[result.index] > since_revision
            ]
            changed_keys = set[ParticleKey]()
            if changed_results and not is_full:
                changed_keys = {key for key, revision in self._particle_revisions.items() if revision > since_revision}
            rows = []
            for result in changed_results:
                ids = None if is_full else [key[1] for key in changed_keys if key[0] == result.index]
                rows += result.build_rows(ids)
            rows = [row for row in rows if row.id >= 0 or (row.result, row.id) not in self._hidden_candidates]
            result_infos = None
            if is_full:
                names = _get_distinct_names([result.directory for result in self.results])
                result_infos = [result.build_info(name) for result, name in zip(self.results, names, strict=True)]
            return Update(
                revision=self._revision,
                results=result_infos,
                particles=rows,
                removed=[] if is_full else list(changed_keys - {(row.result, row.id) for row in rows}),
                reviews={result.index: result.build_review_info() for result in changed_results},
                shortcuts=self._shortcuts,
                non_pollen=sorted({name for result in self.results for name in result.review.non_pollen}),
                fixed_non_pollen=sorted({name for result in self.results for name in result.list_fixed_non_pollen()}),
                undo=escape_file_name(self._undo_stack[-1].description) if self._undo_stack else None,
                redo=escape_file_name(self._redo_stack[-1].description) if self._redo_stack else None,
                tasks={name: task.status for name, task in self.tasks.items()} | {"recount": self._recounter.status},
                model_path=escape_file_name(str(self.model_path.resolve())) if self.model_path else None,
            )

    def _create_runner(self) -> BatchRunner:
        return BatchRunner(choose_backend(self._backend), self._threads)

    def _cluster(self, report_progress: ProgressCallback) -> str:
        from gpuinvariants.labeling.similarity import cluster_particles

        runner = self._create_runner()
        for result in self.results:
            report_progress("Comparing particles")
            result.clusters = cluster_particles(result, runner, report_progress)
        self._require_full_update()
        return ""

    def _retrain(self, report_progress: ProgressCallback) -> str:
        from gpuinvariants.labeling import retraining

        runner = self._create_runner()
        report_progress("Training")
        model, small_classes = retraining.train_model(self.results, runner, self._weights)
        model_path = retraining.save_new_model(model, self.results[0].directory)
        proposals = [retraining.propose_labels(result, model, runner, report_progress) for result in self.results]
        with self._lock:
            self.model_path = model_path
            for result, result_proposals in zip(self.results, proposals, strict=True):
                result.proposals = result_proposals
                result.candidates = {}
            self._require_full_update()

        fields = [(result, index) for result in self.results for index in range(len(result.run["inputs"]))]
        errors = []
        for position, (result, field_index) in enumerate(fields, start=1):
            report_progress(f"Searching field {position} of {len(fields)} for missed objects")
            try:
                candidates = list(retraining.find_candidates(result, field_index, model, runner))
            except InputError as error:
                errors.append(error)
                continue
            with self._lock:
                new_candidates = {next(self._candidate_ids): candidate for candidate in candidates}
                result.candidates = result.candidates | new_candidates
                self._record_changes(result.index, new_candidates)
        message = f"Trained on {len(model.classes)} classes, and saved as {escape_file_name(str(model_path))}."
        if small_classes:
            message += f" Too few labels: {', '.join(small_classes)}."
        if errors:
            message += escape_file_name(f" {len(errors)} of {len(fields)} fields were not searched: {errors[0]}")
        return message


@contextmanager
def open_review_session(
    results: InputPaths, *, backend: BackendChoice = "auto", threads: int | None = None, weights: Path | None = None
) -> Iterator[ReviewSession]:
    """Open results for review. On exit, their counts and reports are brought up to date."""
    directories = find_result_directories(results)
    particle_count = sum(read_run(directory)["particles"] for directory in directories)
    if particle_count > MAX_PARTICLE_COUNT:
        raise InputError(
            f"{', '.join(map(str, directories[:3]))} contains {particle_count} particles. "
            f"Select results with a total of at most {MAX_PARTICLE_COUNT}."
        )
    with ExitStack() as exit_stack:
        images = exit_stack.enter_context(closing(FieldImageCache()))
        open_results = []
        for index, directory in enumerate(directories):
            exit_stack.enter_context(hold_directory(directory))
            store = exit_stack.enter_context(open_crop_store(directory))
            open_results.append(OpenResult(index, directory, store, images))
        if weights is not None:
            from gpuinvariants.labeling.retraining import create_training_descriptor

            if not create_training_descriptor(open_results).uses_network:
                raise InputError("--weights has no effect, as these results' model has no network. Omit --weights.")
        yield exit_stack.enter_context(closing(ReviewSession(open_results, backend, threads, weights)))
