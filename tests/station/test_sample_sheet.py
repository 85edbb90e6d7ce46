from datetime import UTC, datetime

import pytest

import gpuinvariants as gi
from gpuinvariants.io.sample_sheet import read_sample_sheet

VALID_SHEET = """start = 2027-04-05T13:00:00+02:00
end = 2027-04-05T14:00:00+02:00
air_per_mm2 = 0.0764
stacks = 225
"""


def parse_sheet_text(text, directory):
    path = directory / "sample.toml"
    path.write_bytes(text.encode())
    return read_sample_sheet(path)


@pytest.mark.parametrize(
    "text",
    [
        VALID_SHEET,
        "\ufeff# a note\r\n\r\n" + VALID_SHEET.replace("\n", "\r\n"),
        "[Sample]\n# station = 'roof'\n" + VALID_SHEET.upper().replace("_", "-"),
        "start = '2027-04-05 11:00 UTC'\nend = '20270405T140000+0200'\nair_per_mm2 = '7.64e-2'\nstacks = 225.0",
        VALID_SHEET.replace("+02:00", "") + "timezone = 'Europe/Berlin'",
    ],
    ids=["clean", "windows", "heading and case", "quoted", "named zone"],
)
def test_equivalent_spellings_give_the_same_sheet(text, tmp_path):
    sheet = parse_sheet_text(text, tmp_path)
    assert sheet.start == datetime(2027, 4, 5, 11, tzinfo=UTC)
    assert sheet.end == datetime(2027, 4, 5, 12, tzinfo=UTC)
    assert sheet.air_per_mm2 == 0.0764
    assert sheet.stacks == 225


@pytest.mark.parametrize(
    ("valid_text", "invalid_text", "expected_message"),
    [
        ("14:00:00+02:00", "14:00:00", "line 2.*no time zone"),
        ("2027-04-05T13:00:00+02:00", "2027-04-05", "line 1.*time of day"),
        ("2027-04-05T13:00:00+02:00", "'05/04/2027 13:00'", "line 1"),
        ("T14", "T12", "line 2.*after"),
        ("0.0764", "0,0764", "line 3"),
        ("0.0764", "'0,0764'", "line 3"),
        ("0.0764", "nan", "line 3.*positive"),
        ("0.0764", "[0.0764]", "line 3.*positive"),
        ("air_per_mm2", "air_per_m2", "line 3.*no such"),
        ("225", "22.5", "line 4.*whole"),
        ("225", "inf", "line 4.*whole"),
        ("stacks = 225", "Start = 2027-04-05T11:00:00Z", "line 4.*twice"),
        ("stacks = 225", "timezone = 'Berlin'", "line 4.*not a time zone"),
        ("2027-04-05T14:00:00+02:00", "2027-10-31T02:30:00\ntimezone = 'Europe/Berlin'", "line 2.*clocks change"),
    ],
)
def test_error_names_the_invalid_line(valid_text, invalid_text, expected_message, tmp_path):
    with pytest.raises(gi.InputError, match=expected_message):
        parse_sheet_text(VALID_SHEET.replace(valid_text, invalid_text), tmp_path)


HIRST_SHEET = """start = 2027-04-05T00:00:00Z
end = 2027-04-06T00:00:00Z
[hirst]
flow_l_per_min = 10
drum_mm_per_hour = 2
deposit_width_mm = 14
time_axis = "-x"
start_position_mm = 0
"""


def test_air_follows_from_the_hirst_table(tmp_path):
    sheet = parse_sheet_text(HIRST_SHEET, tmp_path)
    assert sheet.air_per_mm2 * 48 * 14 == pytest.approx(14.4)  # a day's deposit, and its air
    assert (sheet.hirst["time_axis"], sheet.hirst["start_position_mm"]) == ("-x", 0)


@pytest.mark.parametrize(
    ("valid_text", "invalid_text", "expected_message"),
    [
        ("[hirst]", "[hrist]", r"no table \[hrist\]"),
        ("[hirst]", "", r"line 4.*under the heading \[hirst\]"),
        ("[hirst]", "operator = 'me'\n[hirst]", "line 3, operator.*no such setting"),
        ("[hirst]", "air_per_mm2 = 0.0764\n[hirst]", r"line 3.*\[hirst\] gives 0.02143"),
        ("[hirst]", "[hirst]\nstacks = 5", "line 4.*above the heading"),
        ("flow_l_per_min", "flow_l_per_mn", "line 4.*no such setting.*flow_l_per_min"),
        ("start_position_mm = 0", "start_position_mm = 0\n[hirst.trap]", "trap.*no such setting"),
        ("deposit_width_mm = 14", "", "needs deposit_width_mm"),
        ("= 2\n", "= 0\n", "line 5.*positive"),
        ('"-x"', '"x"', r"line 7.*'\+x'"),
        ('time_axis = "-x"', "", "needs time_axis"),
        ("start_position_mm = 0", "", "needs start_position_mm"),
        ("end = 2027-04-06T00:00:00Z", "", "needs end"),
        ("2027-04-06", "2072-04-06", "line 2.*32 days"),
    ],
)
def test_invalid_hirst_sheet_is_rejected(valid_text, invalid_text, expected_message, tmp_path):
    with pytest.raises(gi.InputError, match=expected_message):
        parse_sheet_text(HIRST_SHEET.replace(valid_text, invalid_text), tmp_path)
