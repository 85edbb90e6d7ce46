from datetime import datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gpuinvariants as gi
from gpuinvariants.io.ebas_station import COMPONENT_NAMES, DEFAULT_INSTRUMENT_TYPE
from tests.station.results import write_synthetic_result

STATION_SETTINGS = """station = "DE0044R"
laboratory = "DE08L"
organisation = "Institute of Examples, IE, , Example Street 1, , 12345, Exampleton, Germany"
originator = "Doe, Jane, jane@example.org"
submitter = "Doe, John, john@example.org"
project = "EMEP"
instrument = "monitor_1"
"""


def export_and_read(root, extra_settings=""):
    """Return NILU's reader with the exported file, and its concentrations by component."""
    nasa_ames = pytest.importorskip("ebas.io.file.nasa_ames")
    (root / "station.toml").write_text(STATION_SETTINGS + extra_settings, "utf-8")
    gi.season(root / "results", root / "out", ebas=root / "station.toml")
    (path,) = (root / "out").glob("*.nas")
    reader = nasa_ames.EbasNasaAmes()
    reader.read(str(path))
    assert reader.errors == 0
    means = [variable for variable in reader.variables if variable.metadata.statistics == "arithmetic mean"]
    return reader, {variable.metadata.comp_name: variable for variable in means}


def test_gap_is_filled_with_missing_values(tmp_path):
    for hour in (0, 3, 9):
        write_synthetic_result(tmp_path / "results", hour, {"Birch": 100 * hour, "Alnus": 4, "Other": 1}, hour_count=3)
    reader, variables = export_and_read(tmp_path, '[components]\nOther = ""')
    assert [times[0] for times in reader.sample_times] == [datetime(2026, 3, 1, hour) for hour in (0, 3, 6, 9)]
    assert variables["pollen_betula"].values_ == [0, 150, None, 450]
    assert variables["pollen_betula"].flags == [[], [], [999], []]


@pytest.mark.parametrize(
    ("spacing_hours", "hour_count", "expected"),
    [
        (1, 1, ("1h", "1h", "1.5")),
        (1, 50 / 60, ("1h", "50mn", "1.5")),
        (1, 0.25, ("1h", "15mn", "1.5")),
        (3, 3, ("3h", "3h", "1")),
        (24, 24, ("1d", "1d", "1")),
        (168, 168, ("1w", "1w", "1")),
    ],
)
def test_resolution_is_the_spacing_of_the_starts(spacing_hours, hour_count, expected, tmp_path):
    for index in (0, 1, 2, 5, 6):
        write_synthetic_result(tmp_path / "results", index * spacing_hours, {"Betula": index}, hour_count=hour_count)
    reader, variables = export_and_read(tmp_path)
    assert (reader.metadata.resolution, reader.metadata.duration, reader.metadata.datalevel) == expected
    assert variables["pollen_betula"].values_ == [0, 0.5, 1, None, None, 2.5, 3]


@settings(max_examples=25, derandomize=True, deadline=None)
@given(
    st.lists(
        st.tuples(st.sampled_from([0, 0, 600, 7200, 90001]), st.sampled_from([3000, 3600, 4830, 86400])),
        min_size=1,
        max_size=8,
    )
)
def test_nilu_reader_accepts_any_schedule(tmp_path_factory, pause_and_sample_seconds):
    root = tmp_path_factory.mktemp("schedule")
    start_seconds = 0
    for pause_seconds, sample_seconds in pause_and_sample_seconds:
        start_seconds += pause_seconds
        write_synthetic_result(root / "results", start_seconds / 3600, {"Betula": 2}, hour_count=sample_seconds / 3600)
        start_seconds += sample_seconds
    _, variables = export_and_read(root)
    assert variables["pollen_betula"].values_.count(1) == len(pause_and_sample_seconds)


def test_component_names_are_those_of_nilu():
    master_data = pytest.importorskip("ebas.domain.masterdata.ip").EbasMasterIP()
    for name in COMPONENT_NAMES:
        assert master_data[DEFAULT_INSTRUMENT_TYPE, "IMG", "aerosol", name]["CO_COMP_NAME"] == name


def test_taxa_get_nilu_components(tmp_path, caplog):
    taxa = [
        "Birch",
        "Betula_pubescens",
        "Grass",
        "Corylus avellana",
        "Urtica",
        "Quercus ilex",
        "Ольха",
        "Ива",
        "Apiaceae",
    ]
    write_synthetic_result(tmp_path / "results", 0, {taxon: 2 * index for index, taxon in enumerate(taxa, 1)})
    with pytest.raises(gi.InputError, match=r"Ива, Ольха. Under \[components\]"):
        export_and_read(tmp_path)

    _, variables = export_and_read(tmp_path, '[Components]\n"ОЛЬХА" = "pollen_alnus"\n"ива" = "Pollen_Salix"')
    assert {name.removeprefix("pollen_"): variable.values_[0] for name, variable in variables.items()} == {
        "betula": 1 + 2,
        "poaceae": 3,
        "corylus": 4,
        "urticaceae": 5,
        "quercus_ilex": 6,
        "alnus": 7,
        "salix": 8,
    }
    assert "no component for Apiaceae" in caplog.text


def test_doubtful_samples_have_ebas_flags(tmp_path):
    faults = [
        {},
        {"stack_counts": {"promised": 225, "arrived": 1, "counted": 1}},
        {"stack_counts": {"promised": None, "arrived": 10, "counted": 6}},
        {"stack_counts": {"promised": 10, "arrived": 8, "counted": 8}, "rejected": 20},
        {"flags": ["focus drift"]},
    ]
    for hour, run_keys in enumerate(faults):
        write_synthetic_result(tmp_path / "results", hour, {"Betula": 4}, **run_keys)
    reader, variables = export_and_read(tmp_path, "data_level = 2")
    assert [sorted(flags) for flags in variables["pollen_betula"].flags] == [[], [391], [393], [394, 531], [659]]
    assert reader.metadata.datalevel == "2"


@pytest.mark.parametrize(
    ("extra_settings", "expected_message"),
    [
        ('[component]\nBirch = "pollen_betula"', "no setting component"),
        ('[components]\ndata_level = "2"', "belong above it"),
        ('[components]\nBirch = "pollen_betula"\nbirch = ""', "twice"),
        ("data_level = 7", "data_level"),
    ],
)
def test_invalid_station_setting_is_named(extra_settings, expected_message, tmp_path):
    with pytest.raises(gi.InputError, match=expected_message):
        export_and_read(tmp_path, extra_settings)
