"""The scientific names of common pollen types, and their published concentration thresholds."""

import functools
import math
import re
import unicodedata
from typing import Literal, get_args

type AllergyLevel = Literal["none", "low", "moderate", "high"]
ALLERGY_LEVELS: tuple[AllergyLevel, ...] = get_args(AllergyLevel.__value__)

# English and German names, synonyms and included genera by scientific name, as `split_taxon_name` spells them.
_SYNONYMS = {
    "abies": ("fir", "tanne"),
    "acer": ("maple", "ahorn"),
    "aesculus": ("horse chestnut", "rosskastanie"),
    "ailanthus": ("tree of heaven", "götterbaum"),
    "alnus": ("alder", "black alder", "grey alder", "erle"),
    "amaranthaceae": ("amaranth", "amaranthus", "chenopodiaceae"),
    "ambrosia": ("ragweed", "traubenkraut"),
    "apiaceae": ("umbelliferae",),
    "artemisia": ("mugwort", "beifuss"),
    "asteraceae": ("compositae",),
    "betula": ("birch", "silver birch", "downy birch", "birke"),
    "carpinus": ("hornbeam", "hainbuche"),
    "castanea": ("chestnut", "sweet chestnut", "esskastanie"),
    "chenopodium": ("goosefoot", "gänsefuss"),
    "corylus": ("hazel", "hazelnut", "hasel", "haselnuss"),
    "cruciferae": ("brassicaceae", "crucifers"),
    "cupressaceae": ("cypress", "cupressus", "zypresse"),
    "cyperaceae": ("sedge", "sedges", "carex"),
    "erica": ("heather",),
    "fagus": ("beech", "buche"),
    "fraxinus": ("ash", "esche"),
    "humulus": ("hop", "hopfen"),
    "juglans": ("walnut", "walnuss"),
    "juniperus": ("juniper", "wacholder"),
    "larix": ("larch", "lärche"),
    "morus": ("mulberry",),
    "olea": ("olive", "ölbaum", "olivenbaum"),
    "ostrya": ("hop hornbeam", "hopfenbuche"),
    "picea": ("spruce", "fichte"),
    "pinus": ("pine", "kiefer"),
    "plantago": ("plantain", "wegerich"),
    "platanus": ("plane", "platane"),
    "poaceae": ("grass", "grasses", "gramineae", "gras", "gräser", "rye grass", "ryegrass"),
    "populus": ("poplar", "pappel"),
    "quercus": ("oak", "eiche"),
    "rumex": ("dock", "sorrel", "ampfer"),
    "salix": ("willow", "weide"),
    "sambucus": ("elder", "holunder"),
    "secale": ("rye", "roggen"),
    "solidago": ("goldenrod", "goldrute"),
    "taraxacum": ("dandelion", "löwenzahn"),
    "taxus": ("yew", "eibe"),
    "tilia": ("lime", "linden", "linde"),
    "triticum": ("wheat", "weizen"),
    "ulmus": ("elm", "ulme"),
    "urticaceae": ("nettle", "nettles", "urtica", "brennnessel"),
    "zea": ("maize", "mais"),
}
_SCIENTIFIC_NAMES = {synonym: name for name, synonyms in _SYNONYMS.items() for synonym in synonyms}
_IGNORED_WORDS = ("pollen", "common")

# Thesis table 1.1: the maximum daily mean of the levels "low" and "moderate", in grains per m³.
_LEVEL_LIMITS = {
    "alnus": (10, 100),
    "corylus": (10, 100),
    "betula": (10, 50),
    "poaceae": (5, 30),
    "secale": (2, 6),
    "artemisia": (2, 6),
}
# Pfaar et al. 2017: the minimum daily mean of a day that counts towards the EAACI season, in grains per m³.
_EAACI_THRESHOLDS = {"betula": 10, "poaceae": 3, "ambrosia": 3, "cupressaceae": 20, "olea": 20}


def split_taxon_name(taxon: str) -> list[str]:
    """Return the casefolded words of a class name, without digits, punctuation and words such as "pollen"."""
    words = re.findall(r"[^\W\d_]+", unicodedata.normalize("NFKC", taxon).casefold())
    return [word for word in words if word not in _IGNORED_WORDS]


@functools.cache
def get_scientific_name(taxon: str) -> str:
    """Return the genus or family of a class name, in lower case: "betula" for "Betula_pendula" or "Silver birch".

    For a name that is not a known synonym, this is its first word.
    """
    words = split_taxon_name(taxon)
    for word_count in range(len(words), 0, -1):
        if scientific_name := _SCIENTIFIC_NAMES.get(" ".join(words[:word_count])):
            return scientific_name
    return words[0] if words else ""


def get_allergy_level(taxon: str, daily_mean: float) -> AllergyLevel | None:
    """Return the level of a mean in grains per m³; None for NaN, or for a taxon without limits.

    Only a mean of 0 is "none". The other limits apply to the mean rounded to an integer.
    """
    limits = _LEVEL_LIMITS.get(get_scientific_name(taxon))
    if limits is None or math.isnan(daily_mean):
        return None
    if daily_mean == 0:
        return "none"
    rounded_mean = int(daily_mean + 0.5)
    return ALLERGY_LEVELS[1 + sum(rounded_mean > limit for limit in limits)]


def get_eaaci_threshold(taxon: str) -> int | None:
    return _EAACI_THRESHOLDS.get(get_scientific_name(taxon))
