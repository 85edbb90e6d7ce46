"""A station's TOML file, and the EBAS components under which its taxa are reported."""

import logging
import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from gpuinvariants.aerobiology.taxa import get_scientific_name, split_taxon_name
from gpuinvariants.errors import InputError
from gpuinvariants.io.settings_file import read_settings_file

log = logging.getLogger(__name__)

DEFAULT_INSTRUMENT_TYPE = "pollen_monitor"
"""The only instrument type that may report pollen components in the master data of ebas-io 4.7."""

# The components of that instrument type in the same master data.
_POLLEN_NAMES = """
    abies acer aesculus ailanthus alnus amaranthaceae ambrosia anacardiaceae artemisia asteraceae betula brassica
    broussonetia carpinus castanea casuarina chenopodium corylus cruciferae cryptomeria cupressaceae cyperaceae erica
    fagus fraxinus galium humulus impatiens juglans juniperus larix morus olea ostrya parietaria picea pinaceae pinus
    plantago platanus poaceae populus quercus quercus_ilex rumex salix sambucus secale solidago taraxacum taxus tilia
    total triticum ulmus urticaceae zea_mays
"""
_SPORE_NAMES = "alternaria cladosporium epicoccum ganoderma polythrincium"
COMPONENT_NAMES = frozenset(
    [
        *(f"pollen_{name}" for name in _POLLEN_NAMES.split()),
        *(f"spores_fungi_{name}" for name in _SPORE_NAMES.split()),
        "spores_fungi",
    ]
)
_FAMILY_SUFFIX = "aceae"

_PERSON_SYNTAX = (r"[^,]+,[^,]+,[^,]+", "Last name, First name, name@example.org")
# (regular expression, example) by key of the station's file.
_KEY_SYNTAX = {
    "station": (r"[A-Z]{2}\d{4}[A-Z]", "DE0044R"),
    "laboratory": (r"[A-Z]{2}\d\d[A-Z]", "DE08L"),
    "organisation": (r"[^,]+(,[^,]*){7}", "Name, Acronym, Unit, Street, Address line 2, Postcode, City, Country"),
    "originator": _PERSON_SYNTAX,
    "submitter": _PERSON_SYNTAX,
    "project": (r"[\w -]+", "AutoPollen"),
    "instrument": (r"[\w+-]+", "monitor_1"),
    "instrument_type": (r"[\w+-]+", DEFAULT_INSTRUMENT_TYPE),
    "data_level": (r"(1|1a|1b|1\.5|2|2a|2b)?", "2"),
}
_DEFAULT_VALUES = {"instrument_type": DEFAULT_INSTRUMENT_TYPE, "data_level": ""}
_UPPER_CASE_KEYS = ("station", "laboratory")
_COMPONENTS_KEY = "components"
_COMPONENT_SYNTAX = r"((pollen|spores)_[a-z0-9_]+)?"


@dataclass(frozen=True, kw_only=True)
class Station:
    """The codes and people that EBAS has on record for a station, under the keys of its TOML file."""

    path: Path
    station: str
    laboratory: str
    organisation: str
    originator: str
    submitter: str
    project: str
    instrument: str
    instrument_type: str
    data_level: str
    """Empty to derive it from the spacing of the samples."""
    components: Mapping[str, str]
    """EBAS component names by normalized taxon, where they differ from the default. An empty name omits the taxon."""


def _normalize_name(name: str) -> str:
    """Return a key or taxon in a form that ignores letter case, and spaces against underscores or hyphens."""
    return re.sub(r"[\s_-]+", "_", unicodedata.normalize("NFKC", name).casefold().strip())


def _normalize_keys(table: Mapping[str, object], path: Path) -> dict[str, object]:
    normalized_table: dict[str, object] = {}
    for key, value in table.items():
        normalized_key = _normalize_name(key).replace("organization", "organisation")
        if normalized_table.setdefault(normalized_key, value) != value:
            raise InputError(f"{path} gives {key} twice, with different values. Delete one of them.")
    return normalized_table


def _parse_components(table: object, path: Path) -> dict[str, str]:
    remedy = 'Under [components], write lines like Birch = "pollen_betula"; all other settings belong above it.'
    if not isinstance(table, dict):
        raise InputError(f"{path}: components is not a table. {remedy}")
    components = {}
    for taxon, value in _normalize_keys(table, path).items():
        name = str(value).strip().lower()
        if not re.fullmatch(_COMPONENT_SYNTAX, name):
            raise InputError(f"{path}: {value!r} for {taxon} is not an EBAS component. {remedy}")
        if name and name not in COMPONENT_NAMES:
            log.warning("%s: NILU's reader ebas-io 4.7 does not know the component %s.", path, name)
        components[taxon] = name
    return components


def read_station(path: Path) -> Station:
    settings = _DEFAULT_VALUES | _normalize_keys(read_settings_file(path).values, path)
    text_values = {}
    for key, (pattern, example) in _KEY_SYNTAX.items():
        text = " ".join(unicodedata.normalize("NFKC", str(settings.get(key, ""))).split())
        if key in _UPPER_CASE_KEYS:
            text = text.upper()
        if not re.fullmatch(pattern, text) or not text.isprintable():
            fault = f"cannot be {text!r}" if text else "is missing"
            comma_hint = f", with {example.count(',')} commas" if "," in example else ""
            raise InputError(f'{path}: {key} {fault}. Write it like {key} = "{example}"{comma_hint}.')
        text_values[key] = text

    known_keys = [*_KEY_SYNTAX, _COMPONENTS_KEY]
    if unknown_keys := [key for key in settings if key not in known_keys]:
        raise InputError(f"{path}: there is no setting {unknown_keys[0]}. The settings are {', '.join(known_keys)}.")
    if text_values["instrument_type"] != DEFAULT_INSTRUMENT_TYPE:
        log.warning("%s: NILU's reader ebas-io 4.7 accepts pollen only from a %s.", path, DEFAULT_INSTRUMENT_TYPE)
    return Station(path=path, components=_parse_components(settings.get(_COMPONENTS_KEY, {}), path), **text_values)


def _find_default_component(taxon: str) -> str | None:
    """Return the most specific component that includes `taxon`."""
    genus = get_scientific_name(taxon)
    species = "_".join(split_taxon_name(taxon)[:2])
    candidates = [f"pollen_{species}", f"pollen_{genus}", f"spores_fungi_{genus}"]
    if genus == "zea":
        candidates.append("pollen_zea_mays")
    return next((name for name in candidates if name in COMPONENT_NAMES), None)


def assign_components(station: Station, taxa: Sequence[str]) -> dict[str, list[int]]:
    """Return, by component name, the indices of the `taxa` that it sums.

    A plant family for which EBAS has no component is omitted with a warning. Any other unassigned name is an error.
    """
    indices_by_component: dict[str, list[int]] = {}
    unassigned_taxa = []
    for index, taxon in enumerate(taxa):
        name = station.components.get(_normalize_name(taxon), _find_default_component(taxon))
        if name:
            indices_by_component.setdefault(name, []).append(index)
        elif name is None and get_scientific_name(taxon).endswith(_FAMILY_SUFFIX):
            log.warning("EBAS has no component for %s, so its files omit it.", taxon)
        elif name is None:
            unassigned_taxa.append(taxon)

    if unassigned_taxa:
        raise InputError(
            f"No EBAS component is known for {', '.join(unassigned_taxa)}. Under [components] in {station.path}, give "
            f'each a line like "{unassigned_taxa[0]}" = "pollen_betula", or "{unassigned_taxa[0]}" = "" to omit it.'
        )
    if not indices_by_component:
        raise InputError(f"No taxon has an EBAS component. Assign one under [components] in {station.path}.")
    for taxon in sorted(station.components.keys() - {_normalize_name(taxon) for taxon in taxa}):
        log.warning("%s: [components] names %s, which no result has.", station.path, taxon)
    return indices_by_component
