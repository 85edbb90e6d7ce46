"""The features table of a Labels layer, and the colours of its classes."""

import colorsys
from collections.abc import Mapping

import pandas as pd
from napari.utils.colormaps import DirectLabelColormap

from gpuinvariants.classify.classifier import UNKNOWN
from gpuinvariants.defaults import BACKGROUND_LABEL
from gpuinvariants.pipeline.results import NO_LABEL
from gpuinvariants.types import Array, Unit

INDEX_COLUMN = "index"
"""napari matches rows to label values by this column."""
CLASS_COLUMN = "class"
_UNKNOWN_COLOUR = (0.6, 0.6, 0.6, 1)


def create_table(values: Array, columns: Mapping[str, Array], unit: Unit) -> pd.DataFrame:
    """Return columns of particles.csv as features. `label` becomes `class`, since here a label is a voxel's value."""
    named_columns = {name.format(unit=unit): column for name, column in columns.items()}
    return pd.DataFrame({INDEX_COLUMN: values, **named_columns}).rename(columns={"label": CLASS_COLUMN})


def merge_tables(old: pd.DataFrame | None, new: pd.DataFrame) -> pd.DataFrame:
    """Return the rows of `new`, with the further columns of `old`."""
    if old is None or old.empty:
        return new
    if INDEX_COLUMN not in old:  # napari then takes the row number as the label value
        old = old.assign(**{INDEX_COLUMN: range(len(old))})
    kept_columns = old.drop_duplicates(INDEX_COLUMN, keep=False).set_index(INDEX_COLUMN)
    kept_columns = kept_columns.drop(columns=new.columns, errors="ignore")
    # The shorter set of columns comes first, so that the classes do not follow thousands of invariants.
    column_sets = sorted([new.columns.drop(INDEX_COLUMN), kept_columns.columns], key=len)
    return new.join(kept_columns, on=INDEX_COLUMN)[[INDEX_COLUMN, *column_sets[0], *column_sets[1]]]


def create_class_colormap(features: pd.DataFrame) -> DirectLabelColormap | None:
    """Return a colour for each class, and grey for unknown particles. Without classes, return None."""
    classes = features.get(CLASS_COLUMN, pd.Series()).fillna(NO_LABEL).tolist()
    names = sorted(set(classes) - {NO_LABEL})
    if not names:
        return None
    known_names = [name for name in names if name not in (UNKNOWN, BACKGROUND_LABEL)]
    colours = {
        name: (*colorsys.hsv_to_rgb(index / len(known_names), 0.8, 1), 1) for index, name in enumerate(known_names)
    }
    values = features[INDEX_COLUMN].tolist()
    colours_by_value = {value: colours.get(name, _UNKNOWN_COLOUR) for value, name in zip(values, classes, strict=True)}
    # None stands for the values that are painted later.
    return DirectLabelColormap(color_dict={**colours_by_value, 0: "transparent", None: "white"})
