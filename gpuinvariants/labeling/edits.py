"""From the page's edits to patches of the reviews. Nothing here saves a review."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from gpuinvariants.classify.classifier import UNKNOWN
from gpuinvariants.errors import InputError
from gpuinvariants.io.review_crops import write_review_crop
from gpuinvariants.io.schemas import AddedObjectRecord, OutlineRecord, UnsampledAreaRecord
from gpuinvariants.labeling import messages, outlines
from gpuinvariants.labeling.messages import ParticleKey
from gpuinvariants.labeling.open_result import OpenResult, create_outline_record
from gpuinvariants.labeling.patches import ReviewPatch
from gpuinvariants.particles import Particles
from gpuinvariants.pipeline.counting import UNCLASSIFIED_TAXON
from gpuinvariants.pipeline.review import convert_outline

_MAX_LABEL_LENGTH = 200
_MIN_RADIUS_PIXELS = 2
_MAX_RADIUS_PIXELS = 1000
_SHORTCUT_KEYS = "1234567890"


@dataclass(kw_only=True)
class Transaction:
    """One step of the undo history."""

    description: str = ""
    patches: dict[int, ReviewPatch] = field(default_factory=lambda: defaultdict(ReviewPatch))
    """By result index."""
    shortcuts: dict[str, str]
    is_hidden: dict[ParticleKey, bool] = field(default_factory=dict)
    """For the candidates that are accepted or dismissed."""
    created_keys: list[ParticleKey] = field(default_factory=list)


def assign_shortcuts(shortcuts: dict[str, str], names: Iterable[str]) -> dict[str, str]:
    """Return `shortcuts` with the first free digit for each of `names` that has none."""
    assigned = dict(shortcuts)
    for name in names:
        free_key = next((key for key in _SHORTCUT_KEYS if key not in assigned), None)
        if free_key and name.casefold() not in map(str.casefold, assigned.values()):
            assigned[free_key] = name
    return assigned


def list_class_names(results: Sequence[OpenResult]) -> list[str]:
    """Return the models' classes, then the other labels."""
    labels = sorted({label for result in results for label in set(result.review.labels.values())})
    return list(dict.fromkeys([*(name for result in results for name in result.model_classes), *labels]))


def _normalize_label(text: str) -> str:
    label = " ".join(text.split())
    if len(label) > _MAX_LABEL_LENGTH:
        raise InputError(f"A label has at most {_MAX_LABEL_LENGTH} characters, not {len(label)}.")
    if label.casefold() in (UNKNOWN, UNCLASSIFIED_TAXON):
        raise InputError(f"{label!r} is reserved for particles without a name. Use another label, such as debris.")
    return label


def _format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


class TransactionBuilder:
    """Builds one transaction. It raises `InputError` for an edit that cannot be made."""

    def __init__(self, results: Sequence[OpenResult], shortcuts: dict[str, str]) -> None:
        self._results = results
        self._transaction = Transaction(shortcuts=shortcuts)
        self._patches = self._transaction.patches
        names = [*list_class_names(results), *shortcuts.values()]
        self._spellings = {name.casefold(): name for name in names}

    def build(self, edit: messages.AnyEdit) -> Transaction:
        match edit:
            case messages.SetLabels():
                description = self._set_labels(edit)
            case messages.SetDeleted():
                description = self._set_deleted(edit)
            case messages.AddObject():
                description = self._add_object(edit)
            case messages.RedrawObject():
                description = self._redraw_object(edit)
            case messages.TransformObject():
                description = self._transform_object(edit)
            case messages.SplitObject():
                description = self._split_object(edit)
            case messages.AddUnsampledArea() | messages.RemoveUnsampledArea():
                description = self._edit_unsampled_areas(edit)
            case messages.SetComplete():
                description = self._set_complete(edit)
            case messages.EditClass():
                description = self._edit_class(edit)
            case _:
                raise ValueError(f"{edit} is not a transaction.")
        return replace(self._transaction, description=description)

    def _get_result(self, key: ParticleKey, *, allow_candidate: bool = False) -> OpenResult:
        result_index, particle_id = key
        result = self._results[result_index]
        if result.has_particle(particle_id) or (allow_candidate and particle_id in result.candidates):
            return result
        if particle_id in result.candidates:
            raise InputError("This object is only proposed by the new model. Give it a label first.")
        raise InputError(f"{result.directory} has no particle {particle_id}. Another tab may have removed it.")

    def _resolve_label(self, text: str) -> str:
        """Return the label as it is saved: a known class keeps its spelling, and a new one gets a digit."""
        label = _normalize_label(text)
        if label and label.casefold() not in self._spellings:
            self._spellings[label.casefold()] = label
            self._transaction.shortcuts = assign_shortcuts(self._transaction.shortcuts, [label])
        return self._spellings.get(label.casefold(), label)

    def _set_labels(self, edit: messages.SetLabels) -> str:
        new_labels = []
        replaced_count = 0
        deleted_ids = [set(result.review.deleted) for result in self._results]
        for change in edit.changes:
            result = self._get_result(change.key, allow_candidate=True)
            _, particle_id = change.key
            stored_label = result.review.labels.get(particle_id, "")
            label = self._resolve_label(change.label)
            if stored_label.casefold() not in (_normalize_label(change.previous_label).casefold(), label.casefold()):
                raise InputError(
                    f"Another tab has changed particle {particle_id} to {stored_label or 'no label'!r}. "
                    "This page now shows that. Repeat the edit to replace it."
                )
            is_restored = bool(label) and particle_id in deleted_ids[result.index]
            if label == stored_label and not is_restored:
                continue
            if particle_id < 0:
                particle_id = self._accept_candidate(result, particle_id)
            if is_restored:
                self._patches[result.index].is_deleted[particle_id] = False
            self._patches[result.index].labels[particle_id] = label or None
            new_labels.append(label)
            replaced_count += stored_label not in ("", label)

        names = set(new_labels)
        if not names:
            return "No label changed"
        if names == {""}:
            return f"Removed {_format_count(len(new_labels), 'label')}"
        target = new_labels[0] if len(names) == 1 else f"{len(names)} classes"
        replacements = f", replacing {_format_count(replaced_count, 'other label')}" if replaced_count else ""
        return f"Labelled {_format_count(len(new_labels), 'particle')} as {target}{replacements}"

    def _accept_candidate(self, result: OpenResult, candidate_id: int) -> int:
        self._transaction.is_hidden[result.index, candidate_id] = True
        return self._create_object(result, result.get_field_index(candidate_id), result.get_particle(candidate_id))

    def _set_deleted(self, edit: messages.SetDeleted) -> str:
        for key in edit.keys:
            result = self._get_result(key, allow_candidate=True)
            if key[1] < 0:
                self._transaction.is_hidden[key] = edit.is_deleted
            else:
                self._patches[result.index].is_deleted[key[1]] = edit.is_deleted
        return f"{'Deleted' if edit.is_deleted else 'Restored'} {_format_count(len(edit.keys), 'object')}"

    def _store_crop(self, result: OpenResult, field_index: int, particle_id: int, particle: Particles) -> OutlineRecord:
        spacing = np.array(result.get_spacing(field_index)[1:])
        position = particle.centres[0, 1:] / spacing + 0.5
        if (position < 0).any() or (position > result.run["inputs"][field_index]["shape"][1:]).any():
            raise InputError("The object's centre lies outside the field.")
        radius = particle.radius[0] / spacing.max()
        if not _MIN_RADIUS_PIXELS <= radius <= _MAX_RADIUS_PIXELS:
            raise InputError(
                f"An object's radius must be {_MIN_RADIUS_PIXELS} to {_MAX_RADIUS_PIXELS} pixels, not {radius:.1f}."
            )
        outline = create_outline_record(particle)
        crop = result.cut_crop(field_index, convert_outline(outline, result.mode))
        write_review_crop(result.directory, particle_id, outline, crop)
        return outline

    def _create_object(self, result: OpenResult, field_index: int, particle: Particles) -> int:
        particle_id = result.allocate_id()
        outline = self._store_crop(result, field_index, particle_id, particle)
        stack_name = result.run["inputs"][field_index]["stack"]
        added_object = AddedObjectRecord(centre=outline.centre, border=outline.border, stack=stack_name)
        self._patches[result.index].added[particle_id] = added_object
        return particle_id

    def _replace_outline(self, result: OpenResult, particle_id: int, particle: Particles) -> None:
        outline = self._store_crop(result, result.get_field_index(particle_id), particle_id, particle)
        self._patches[result.index].outlines[particle_id] = outline

    def _add_object(self, edit: messages.AddObject) -> str:
        result = self._results[edit.result]
        label = self._resolve_label(edit.label)
        radius_range = result.get_radius_range()
        point = np.array(edit.point)
        volume, origin = result.read_surroundings(edit.field, point, radius_range[1])
        layer = None if edit.layer is None else min(edit.layer, volume.shape[0] - 1)
        if edit.polygon is None:
            particle = outlines.trace_object(volume, point - origin[1:], layer, radius_range, result.mode)
            particle = replace(particle, centres=particle.centres + origin)
        else:
            particle = outlines.convert_polygon(np.array(edit.polygon), (layer or 0) * volume.spacing[0], result.mode)
            if layer is None:
                centre = particle.centres[0, 1:] - origin[1:]
                particle.centres[0, 0] = outlines.find_object_depth(volume, centre, particle.radius[0], result.mode)
        particle_id = self._create_object(result, edit.field, particle)
        self._patches[result.index].labels[particle_id] = label or None
        self._transaction.created_keys.append((result.index, particle_id))
        return f"Added object {particle_id}{f' as {label}' if label else ''}"

    def _redraw_object(self, edit: messages.RedrawObject) -> str:
        result = self._get_result(edit.key)
        _, particle_id = edit.key
        z = result.get_particle(particle_id).centres[0, 0]
        self._replace_outline(result, particle_id, outlines.convert_polygon(np.array(edit.polygon), z, result.mode))
        return f"Redrew object {particle_id}"

    def _transform_object(self, edit: messages.TransformObject) -> str:
        result = self._get_result(edit.key)
        _, particle_id = edit.key
        particle = result.get_particle(particle_id)
        centres = np.array([[particle.centres[0, 0], *edit.centre]])
        self._replace_outline(
            result, particle_id, replace(particle, centres=centres, border=particle.border * edit.scale)
        )
        return f"{'Moved' if edit.scale == 1 else 'Resized'} object {particle_id}"

    def _split_object(self, edit: messages.SplitObject) -> str:
        result = self._get_result(edit.key)
        _, particle_id = edit.key
        particle = result.get_particle(particle_id)
        polygons = outlines.split_polygon_along_line(outlines.get_polygons(particle)[0], np.array(edit.line))
        larger, smaller = (outlines.convert_polygon(part, particle.centres[0, 0], result.mode) for part in polygons)
        new_id = self._create_object(result, result.get_field_index(particle_id), smaller)
        self._replace_outline(result, particle_id, larger)
        self._patches[result.index].labels[new_id] = result.review.labels.get(particle_id)
        self._transaction.created_keys += [edit.key, (result.index, new_id)]
        return f"Split object {particle_id} into {particle_id} and {new_id}"

    def _edit_unsampled_areas(self, edit: messages.AddUnsampledArea | messages.RemoveUnsampledArea) -> str:
        result = self._results[edit.result]
        area = UnsampledAreaRecord(stack=result.run["inputs"][edit.field]["stack"], polygon=edit.polygon)
        areas = [other_area for other_area in result.review.unsampled if other_area != area]
        is_added = isinstance(edit, messages.AddUnsampledArea)
        self._patches[result.index].unsampled = [*areas, area] if is_added else areas
        return f"Marked an area as {'not sampled' if is_added else 'sampled'}"

    def _set_complete(self, edit: messages.SetComplete) -> str:
        result = self._results[edit.result]
        stack_name = result.run["inputs"][edit.field]["stack"]
        names = [name for name in result.review.complete if name != stack_name]
        self._patches[result.index].complete = [*names, stack_name] if edit.is_complete else names
        return f"Marked {stack_name} as {'complete' if edit.is_complete else 'incomplete'}"

    def _rename_labels(self, result: OpenResult, edit: messages.EditClass, new_name: str) -> int:
        """Return the number of labels that change."""
        old_key = edit.name.casefold()
        labels = result.review.labels
        ids = [key for key, label in labels.items() if label.casefold() == old_key and label != new_name]
        if edit.includes_model_labels:
            model_labels = zip(result.particles.ids.tolist(), result.particles.model_label.tolist(), strict=True)
            ids += [key for key, label in model_labels if label.casefold() == old_key and key not in labels]
        if ids:
            self._patches[result.index].labels = dict.fromkeys(ids, new_name)
        return len(ids)

    def _edit_class(self, edit: messages.EditClass) -> str:
        new_name = _normalize_label(edit.new_name)
        if not new_name:
            raise InputError("A class needs a name.")
        keys = {edit.name.casefold(), new_name.casefold()}
        is_merged = len(keys) > 1 and new_name.casefold() in self._spellings
        if is_merged:
            new_name = self._spellings[new_name.casefold()]
        changed_count = sum(self._rename_labels(result, edit, new_name) for result in self._results)

        shortcuts = self._transaction.shortcuts
        if is_merged:  # the remaining class keeps its digit and its group
            shortcuts = {key: name for key, name in shortcuts.items() if name.casefold() != edit.name.casefold()}
        else:
            shortcuts = {key: name for key, name in shortcuts.items() if name.casefold() not in keys}
            shortcuts |= {edit.shortcut: new_name} if edit.shortcut else {}
            for result in self._results:
                names = [name for name in result.review.non_pollen if name.casefold() != new_name.casefold()]
                names += [new_name] if edit.is_non_pollen else []
                if sorted(names) != sorted(result.review.non_pollen):
                    self._patches[result.index].non_pollen = names
        if shortcuts != self._transaction.shortcuts and not self._patches:
            self._patches[max(self._results, key=lambda result: result.modification_time).index] = ReviewPatch()
        self._transaction.shortcuts = shortcuts

        if new_name == edit.name and not changed_count:
            return f"Changed the class {new_name}"
        action = f"Merged {edit.name} into" if is_merged else f"Renamed {edit.name} to"
        return f"{action} {new_name}, changing {_format_count(changed_count, 'label')}"
