import shutil
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest

import gpuinvariants as gi
from gpuinvariants.io.labels import write_labels
from tests.compare import read_csv_rows
from tests.station.results import SEASON_START, write_synthetic_result


def test_hourly_and_daily_tables_with_gaps_and_daylight_saving_change(tmp_path, run_cli):
    pandas = pytest.importorskip("pandas")
    first_hour = 27 * 24 - 1  # midnight of 28 March in Berlin
    for hour in (*range(5), *range(6, 47), *range(71, 74)):
        counts = {"Betula": 24 if hour < 24 else 120, "=x": 0, "dust": 7}
        write_synthetic_result(tmp_path / "results", first_hour + hour, counts)
    run_cli("season", tmp_path / "results", "--out", tmp_path / "out", "--timezone", "Europe/Berlin")

    hourly = pandas.read_csv(tmp_path / "out/hourly.csv", parse_dates=["start_utc"]).query("taxon == 'Betula'")
    assert len(hourly) == 74
    assert str(hourly["start_utc"].iloc[0]) == "2026-03-27 23:00:00+00:00"
    assert hourly["grains_per_m3"].isna().sum() == 25
    first_interval = hourly.iloc[0][["grains_per_m3_low", "grains_per_m3_high"]].tolist()
    np.testing.assert_allclose(first_interval, np.divide(gi.count_interval(24), 2), rtol=1e-6)

    daily = read_csv_rows(tmp_path / "out/daily.csv")
    assert {row["taxon"] for row in daily} == {"Betula", "'=x"}
    assert [(row["date"][5:], row["coverage"][:4], row["grains_per_m3"], row["level"]) for row in daily[1::2]] == [
        ("03-28", "0.95", "12", "moderate"),
        ("03-29", "1", "60", "high"),
        ("03-30", "0", "", ""),
        ("03-31", "0.12", "60", ""),
    ]
    assert float(daily[3]["grains_per_m3_high"]) == pytest.approx(gi.count_interval(23 * 120)[1] / 46, rel=1e-4)


def test_intervals_of_analysed_stacks_cover_the_true_mean(model_file, tmp_path):
    """Each stack is one sample. Grains are uniform over the positions where they fit, and so over the counted area."""
    stack_count = 40
    model = gi.load_model(model_file)
    gi.simulate_sample(tmp_path / "stacks", stacks=stack_count, seed=5, grains=4, dust=2, shape=(14, 420, 420))
    true_grains = [row for row in read_csv_rows(tmp_path / "stacks/truth.csv") if row["taxon"] != "dust"]
    min_position = model.radius[1]
    max_position = 420 * 0.3225 - model.radius[1]
    true_count = sum(
        all(min_position <= float(row[axis]) <= max_position for axis in ("y_um", "x_um")) for row in true_grains
    )

    result = gi.analyze(tmp_path / "stacks", tmp_path / "out", model=model)
    particles = read_csv_rows(result.folder / "particles.csv")
    counted_grains = [row for row in particles if row["counted"] == "true" and row["label"] != "unknown"]
    is_covered = []
    for stack in result.run["inputs"]:
        low, high = gi.count_interval(sum(row["stack"] == stack["stack"] for row in counted_grains))
        is_covered.append(low <= true_count / stack_count <= high)
    assert np.mean(is_covered) >= 0.93
    assert len(counted_grains) == pytest.approx(true_count, rel=0.05)


def test_mixed_models_need_the_option_and_overlapping_samples_are_rejected(tmp_path, run_cli):
    results = tmp_path / "results"
    write_synthetic_result(results, 0, {"Betula": 1})
    write_synthetic_result(results, 1, {"Alnus": 1}, model_hash="b" * 64)
    write_synthetic_result(results, 2, {"Alnus": 1}, air_m3=None)
    assert "--mix-models" in run_cli("season", results, "--out", tmp_path / "out", fails=True)

    run_cli("season", results, "--out", tmp_path / "out", "--mix-models")
    hourly = read_csv_rows(tmp_path / "out/hourly.csv")
    expected = [("", "a"), ("0.5", "a"), ("0.5", "b"), ("", "b")]
    assert [(row["grains_per_m3"], row["model"][0]) for row in hourly] == expected
    page = (tmp_path / "out/season.html").read_text("utf-8")
    assert "mix 2 models" in page
    assert "no air volume" in page

    write_synthetic_result(results, 0.5, {"Betula": 1})
    assert "overlap" in run_cli("season", results, "--out", tmp_path / "new", fails=True)


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"first_month": 13}, r"first_month \(--first-month\).*13"),
        ({"first_month": 1.5}, r"first_month \(--first-month\).*1\.5"),
        ({"timezone": "Berlin"}, r"timezone \(--timezone\).*'Berlin'"),
    ],
)
def test_invalid_parameter_is_named(options, expected_message, tmp_path):
    with pytest.raises(gi.InputError, match=expected_message):
        gi.season(tmp_path, tmp_path / "out", **options)


def test_season_reproduces_the_monitor_concentrations(create_sample, model_file, tmp_path):
    for hour in range(20):
        create_sample(tmp_path / "inbox", hour, stack_count=1)
    gi.monitor(tmp_path / "inbox", tmp_path / "results", model=model_file, once=True, settle=0)
    seasons = gi.season(tmp_path / "results", tmp_path / "out")
    assert seasons == []

    concentrations = read_csv_rows(tmp_path / "results/hour 0/concentrations.csv")
    expected = {row["taxon"]: row["grains_per_m3"] for row in concentrations}
    first_hour_rows = read_csv_rows(tmp_path / "out/hourly.csv")[:8]
    assert all(row["grains_per_m3"] == expected[row["taxon"]] for row in first_hour_rows)


def compute_tables(tmp_path):
    """Return the rows of hourly.csv and daily.csv."""
    gi.season(tmp_path / "results", tmp_path / "out")
    return read_csv_rows(tmp_path / "out/hourly.csv"), read_csv_rows(tmp_path / "out/daily.csv")


@pytest.mark.parametrize(
    "stack_counts", [{"promised": 225, "arrived": 1, "counted": 1}, {"promised": None, "arrived": 225, "counted": 1}]
)
def test_period_with_few_counted_stacks_is_flagged_and_has_no_level(stack_counts, tmp_path):
    for hour in range(48):
        run_keys = {"stack_counts": stack_counts, "air_m3": 2 / 225} if hour <= 24 else {}
        write_synthetic_result(tmp_path / "results", hour, {"Betula": 1 if run_keys else 40}, **run_keys)
    hourly, (first_day, second_day) = compute_tables(tmp_path)
    assert [row["flags"] for row in hourly] == ["incomplete"] * 25 + [""] * 23
    assert float(first_day["coverage"]) == pytest.approx(1 / 225)
    assert (first_day["level"], first_day["flags"]) == ("", "incomplete")
    assert (second_day["level"], second_day["flags"]) == ("moderate", "")
    assert float(second_day["grains_per_m3"]) == pytest.approx((23 * 40 + 1) / (23 * 2 + 2 / 225))
    assert read_csv_rows(tmp_path / "out/daily_by_taxon.csv")[0]["total_pollen"] == ""


def test_flagged_samples_are_omitted_from_a_day_that_the_others_cover(tmp_path):
    for hour in range(48):
        is_flagged = hour < 7 or hour == 30
        flags = ["focus drift"] * is_flagged
        write_synthetic_result(tmp_path / "results", hour, {"Betula": 0 if is_flagged else 40}, flags=flags)
    hourly, daily = compute_tables(tmp_path)
    assert hourly[30]["flags"] == "doubtful"
    assert [(row["level"], row["flags"]) for row in daily] == [("", "doubtful"), ("moderate", "")]
    assert daily[1]["grains_per_m3"] == "20"
    assert "focus drift" in (tmp_path / "out/season.html").read_text("utf-8")


def test_rejected_grains_widen_the_interval_and_withhold_the_levels_that_they_could_change(tmp_path):
    counts = {"Betula": 4, "Corylus": 0, "Poaceae": 0}
    write_synthetic_result(tmp_path / "results", 0, counts, hour_count=24, air_m3=1, rejected=20)
    write_synthetic_result(tmp_path / "results", 24, counts | {"Betula": 96}, hour_count=24, air_m3=1, rejected=4)
    write_synthetic_result(tmp_path / "results", 48, counts, hour_count=24, air_m3=1)
    write_synthetic_result(tmp_path / "results", 72, counts | {"Betula": 0}, hour_count=24, air_m3=0.1)
    hourly, daily = compute_tables(tmp_path)
    assert [row["level"] for row in daily] == ["", "", "", "high", "", "", "low", "none", "none", "", "", ""]
    hazel = daily[1]
    assert (hazel["level_low"], hazel["level_high"], hazel["flags"]) == ("none", "moderate", "rejected")
    assert float(hazel["grains_per_m3_high"]) == pytest.approx(gi.count_interval(20)[1])
    assert float(hazel["rejected_share"]) == float(hourly[1]["rejected_share"]) == pytest.approx(20 / 24)
    assert read_csv_rows(tmp_path / "out/daily_by_taxon.csv")[0] == {
        "date": "2026-03-01",
        "Betula": "4",
        "Corylus": "0",
        "Poaceae": "0",
        "total_pollen": "4",
        "unknown": "20",
    }


def test_applied_error_rates_decide_the_level_and_the_season(tmp_path):
    error_rates = {"Betula": {"recall": 0.5, "false_per_m3": 2}}
    for day, count in enumerate([4, 4, 4, 64, 64, 64, 64, 64, 4, 4, 4]):
        counts = {"Betula": count, "Pinus": 2}
        write_synthetic_result(tmp_path / "results", 24 * day, counts, hour_count=24, error_rates=error_rates)
    _, daily = compute_tables(tmp_path)
    birch, pine = daily[6:8]
    assert (birch["grains_per_m3"], birch["corrected_per_m3"], birch["level"]) == ("32", "60", "high")
    assert float(birch["corrected_per_m3_high"]) == pytest.approx(gi.count_interval(64)[1] - 4)
    assert pine["corrected_per_m3"] == ""
    assert {row["integral_grain_days_per_m3"] for row in read_csv_rows(tmp_path / "out/seasons.csv")} == {"300"}
    assert read_csv_rows(tmp_path / "out/daily_by_taxon.csv")[3]["total_pollen"] == "61"


@pytest.mark.parametrize(
    ("hour_count", "expected_daily_means"), [(3, ["5"]), (24, ["5"] * 8), (168, [""] * 56)], ids=["3h", "day", "week"]
)
def test_nothing_is_reported_finer_than_it_was_sampled(hour_count, expected_daily_means, tmp_path):
    for index in range(8):
        write_synthetic_result(tmp_path / "results", index * hour_count, {"Betula": 10}, hour_count=hour_count)
    hourly, daily = compute_tables(tmp_path)
    durations = [datetime.fromisoformat(row["end_utc"]) - datetime.fromisoformat(row["start_utc"]) for row in hourly]
    assert durations == [timedelta(hours=hour_count)] * 8
    assert [row["grains_per_m3"] for row in daily] == expected_daily_means
    assert read_csv_rows(tmp_path / "out/seasons.csv") == []


@pytest.mark.parametrize("file_name", ["run.json", "particles.csv"])
def test_result_that_lacks_a_file_is_named(file_name, tmp_path, caplog):
    write_synthetic_result(tmp_path / "results", 0, {"Betula": 1})
    directory = write_synthetic_result(tmp_path / "results", 1, {"Betula": 1})
    (directory / file_name).unlink()
    compute_tables(tmp_path)
    assert f"{directory} has no {file_name}" in caplog.text
    for name in ("season.json", "season.html"):
        assert directory.name in (tmp_path / "out" / name).read_text("utf-8")


@pytest.mark.parametrize("mistyped_key", ["start_hour", "hour_count"])
@pytest.mark.parametrize("years_ahead", [1, 45, 900])
def test_sample_with_a_future_year_is_left_out(mistyped_key, years_ahead, tmp_path, caplog):
    for hour in (0, 1, 3):
        write_synthetic_result(tmp_path / "results", hour, {"Betula": 1})
    hours_ahead = (datetime.now(UTC) - SEASON_START) // timedelta(hours=1) + 8760 * years_ahead
    times = {"start_hour": 2, "hour_count": 1, mistyped_key: hours_ahead}
    directory = write_synthetic_result(tmp_path / "results", counts={"Betula": 1}, **times)
    hourly, daily = compute_tables(tmp_path)
    assert (len(hourly), len(daily)) == (4, 1)
    assert f"Left out: {directory}" in caplog.text


def test_years_between_samples_get_no_rows(tmp_path):
    for hour in (-40 * 8760, 0):
        write_synthetic_result(tmp_path / "results", hour, {"Betula": 1})
    hourly, daily = compute_tables(tmp_path)
    assert [row["grains_per_m3"] for row in hourly] == [row["grains_per_m3"] for row in daily] == ["0.5", "0.5"]


def analyze_day(sample, root, day, **options):
    """Analyse the first stack of `sample` as a day of March, and return the result and its counted particles' ids."""
    directory = root / f"day {day}"
    directory.mkdir()
    shutil.copy(min(sample.glob("*.tif")), directory)
    sheet = f"start = 2026-03-0{day}T00:00:00Z\nend = 2026-03-0{day + 1}T00:00:00Z\nair_per_mm2 = 50"
    (directory / "sample.toml").write_text(sheet)
    result = gi.analyze(directory, root / "results" / directory.name, **options)
    particles = read_csv_rows(result.folder / "particles.csv")
    return result, [int(row["id"]) for row in particles if row["counted"] == "true"]


def test_labels_beat_the_model_and_its_error_rates(sample, model_file, tmp_path):
    error_rates = {"Alnus": gi.ErrorRates(recall=0.5, false_per_m3=1)}
    result, particle_ids = analyze_day(sample, tmp_path, 1, model=model_file, error_rates=error_rates)
    write_labels(result.folder, dict.fromkeys(particle_ids, "Alnus"))
    _, (alder, *other_rows) = compute_tables(tmp_path)
    expected = len(particle_ids) / result.run["air_m3"]
    assert float(alder["grains_per_m3"]) == float(alder["corrected_per_m3"]) == pytest.approx(expected) != 0
    assert (alder["reviewed_share"], alder["rejected_share"], alder["model"]) == ("1", "0", "manual")
    assert {row["grains_per_m3"] for row in other_rows} == {"0"}


def test_slides_counted_by_hand_enter_a_season(sample, tmp_path):
    for day, labels in enumerate([("Birch", "dust"), ("birch", "Ash"), ()], 1):
        result, particle_ids = analyze_day(sample, tmp_path, day, mode="transmitted", radius=(5, 20))
        if labels:
            write_labels(result.folder, dict.fromkeys(particle_ids, labels[0]) | {particle_ids[0]: labels[1]})
    compute_tables(tmp_path)
    rows = read_csv_rows(tmp_path / "out/daily_by_taxon.csv")
    assert list(rows[0]) == ["date", "Ash", "Birch", "total_pollen", "unknown"]
    counts = result.run["air_m3"] * np.array([list(row.values())[1:] for row in rows], float)
    count = len(particle_ids)
    np.testing.assert_allclose(counts, [[0, count - 1, count - 1, 0], [1, count - 1, count, 0]], rtol=1e-6)
    assert "has no model and no labels" in (tmp_path / "out/season.json").read_text()
