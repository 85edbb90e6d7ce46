"""The inputs of training and evaluation: annotated fields, class directories and labelled results, in any mix."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace

from gpuinvariants.errors import InputError
from gpuinvariants.io.annotations.directories import read_annotated_inputs
from gpuinvariants.io.annotations.field import AnnotatedField, mark_ignored_classes, respell_classes
from gpuinvariants.io.annotations.registry import ANNOTATION_READERS
from gpuinvariants.io.discovery import InputPaths, is_result
from gpuinvariants.io.images import Reading
from gpuinvariants.learning.dataset import ParticleDataset
from gpuinvariants.learning.labelled_dataset import open_labelled_dataset


@dataclass(frozen=True)
class LabelledInputs:
    """Whole fields and single grains. Either may be empty."""

    fields: list[AnnotatedField]
    grains: ParticleDataset
    """Its `ignored_paths` include the images that no annotation file covers."""
    ignored_classes: tuple[str, ...] = ()

    @property
    def reading(self) -> Reading:
        return self.grains.reading

    def list_labels(self) -> set[str]:
        """Return every class name, including those of ignored objects."""
        object_labels = {item.label for field in self.fields for item in field.objects}
        return object_labels | {example.label for example in self.grains.examples}

    def drop_field_grains(self) -> LabelledInputs:
        """Remove the grains of results that are also objects of `fields`, so that training sees each object once."""
        examples = [example for example in self.grains.examples if not example.is_in_field]
        return replace(self, grains=replace(self.grains, examples=examples, headers=[]))

    def ignore_classes(self, class_names: Iterable[str]) -> LabelledInputs:
        """Mark the objects of `class_names`, in any letter case, as ignored, and remove their grains."""
        class_names = tuple(dict.fromkeys((*self.ignored_classes, *class_names)))
        ignored_names = {name.casefold() for name in class_names}
        examples = [example for example in self.grains.examples if example.label.casefold() not in ignored_names]
        if not examples and not self.fields:
            raise InputError(f"ignore_classes (--ignore-classes) {', '.join(class_names)} leaves no grains. Omit it.")
        grains = replace(self.grains, examples=examples, headers=[])
        return LabelledInputs(mark_ignored_classes(self.fields, class_names), grains, class_names)


def validate_ignored_classes(ignore_classes: str | Sequence[str] | None, classes: Iterable[str]) -> tuple[str, ...]:
    """Return `ignore_classes` as `classes` spells them. Raise `InputError` for a name that is none of them."""
    names = [ignore_classes] if isinstance(ignore_classes, str) else ignore_classes or ()
    spellings = {name.casefold(): name for name in sorted(classes)}
    if unknown_names := [name for name in names if name.casefold() not in spellings]:
        raise InputError(
            f"ignore_classes (--ignore-classes) names {', '.join(unknown_names)}, "
            f"but the classes are {', '.join(spellings.values())}."
        )
    return tuple(spellings[name.casefold()] for name in names)


def _reject_image_directories(grains: ParticleDataset) -> None:
    """Without its annotation files, a directory of fields would pass for one with the single class "images"."""
    example = next((item for item in grains.examples if item.label.lower() in ("images", "jpegimages")), None)
    if example and example.is_file:
        raise InputError(
            f"{example.path} has no annotation file in any of the formats {', '.join(ANNOTATION_READERS)}. "
            f"Add the annotations, or rename the directory {example.label} after the class of its grains."
        )


@contextmanager
def open_labelled_inputs(inputs: InputPaths, reading: Reading, group_by: str | None = None) -> Iterator[LabelledInputs]:
    """Read the annotations and list the grains of `inputs`. Annotated classes take the spelling of the grains'."""
    annotated_inputs = read_annotated_inputs(inputs, reading, group_by)
    fields = annotated_inputs.fields
    grain_inputs = annotated_inputs.other_inputs
    with ExitStack() as exit_stack:
        grains = ParticleDataset([], reading)
        if grain_inputs or not fields:
            # The particles of results have no file names, so `group_by` then applies to the fields alone.
            grain_group_by = None if fields and all(map(is_result, grain_inputs)) else group_by
            grains = exit_stack.enter_context(open_labelled_dataset(grain_inputs, reading, grain_group_by))
        _reject_image_directories(grains)
        grains.ignored_paths += annotated_inputs.unannotated_paths
        fields = [*fields, *grains.complete_fields]
        yield LabelledInputs(respell_classes(fields, (example.label for example in grains.examples)), grains)
