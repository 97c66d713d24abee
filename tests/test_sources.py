from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pandas as pd
import polars as pl
import pytest
import xlsxwriter
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

from forewarn import load_settings
from forewarn.sources.focus import Focus
from forewarn.sources.snapshot import read_snapshot
from forewarn.sources.times import TimeReader
from forewarn_schemas.errors import BrokenTableError, ConfigError
from forewarn_schemas.expectations import broken_columns
from forewarn_schemas.variables import DICTIONARY, Kind
from warehouses import ZONE, at, observation, plain_tables, settings_for, write_warehouse


@pytest.fixture
def home(tmp_path):
    write_warehouse(tmp_path / "warehouse", plain_tables("00042", "NA"))
    return tmp_path


def snapshot(home, **settings):
    return read_snapshot(settings_for(home, **settings), at(100))


def rewrite(home, table, change):
    path = home / "warehouse" / f"{table}.csv"
    path.write_text(change(path.read_text()))


@pytest.mark.parametrize(
    "change",
    [
        lambda text: text.replace(",", ";"),
        lambda text: text.replace(",", "\t"),
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: "Export of 24 October\n\n" + text,
        lambda text: text.replace("\n", "\n,,,,,,\n\n"),
        lambda text: text.replace(",", " , "),
        lambda text: text.replace("patient_id", "Patient ID").replace("Detected", "DETECTED"),
        lambda text: text.replace("2020-10-24T01:00:00+00:00", "24.10.2020 03:00").replace(
            "2020-10-24T00:00:00+00:00", '"Oct 24, 2020 2:00 AM"'
        ),
    ],
)
def test_files_as_people_save_them_give_the_clean_result(home, change):
    clean = snapshot(home).tables["observations"]
    rewrite(home, "observations", change)
    assert_frame_equal(snapshot(home).tables["observations"], clean)
    assert set(clean["patient_id"]) == {"00042", "NA"}


def test_parquet_and_mapped_columns_give_the_same_rows(home):
    clean = snapshot(home).tables["observations"]
    path = home / "warehouse" / "observations.csv"
    rows = pl.read_csv(path, infer_schema=False).with_columns(
        pl.col("occurred_at").str.to_datetime(time_zone="UTC"), pl.col("code").replace("8867-4", "PULSE"), unit=None
    )
    rows.rename({"patient_id": "MRN"}).write_parquet(path.with_suffix(".parquet"))
    path.unlink()
    source = {
        "tables": {"observations": {"columns": {"patient_id": "MRN"}}},
        "codes": {"PULSE": "heart_rate"},
        "units": {"PULSE": "/min"},
    }
    assert_frame_equal(snapshot(home, source=source).tables["observations"], clean)


@pytest.mark.parametrize(
    ("code", "value", "unit", "expected"),
    [
        ("8310-5", "98.6", "[degF]", 37),
        ("2160-0", "88.42", "µmol/L", 1),
        ("29463-7", "220.462", "lb", 100),
        ("10839-9", "<0.01", "ng/mL", 0.01),
        ("48066-5", "250", "ng/mL", 500),
        ("8867-4", "900", "/min", "impossible_value"),
        ("8867-4", "90", "furlongs", "unknown_unit"),
        ("8867-4", "90", "", "no_unit"),
        ("8867-4", "", "/min", "no_value"),
        ("8867-4", "see note", "/min", "unreadable_value"),
    ],
)
def test_values_are_converted_or_set_aside(tmp_path, code, value, unit, expected):
    tables = plain_tables("a")
    tables["observations"].append(observation("a", "spo2", value, 5) | {"code": code, "unit": unit})
    write_warehouse(tmp_path / "warehouse", tables)
    read = snapshot(tmp_path)
    values = read.tables["observations"].filter(occurred_at=at(5))["value"].to_list()
    if isinstance(expected, str):
        assert (values, read.set_aside) == ([], {"observations": {expected: 1}})
    else:
        assert values == [pytest.approx(expected, rel=1e-3)]


@pytest.mark.parametrize(
    ("table", "change", "message"),
    [
        ("exams", lambda text: text.replace("acquired_at", "when"), "no column acquired_at"),
        ("exams", lambda text: text.replace("2020-10-24T", "day "), "`acquired_at` is blank or unreadable in 2 of 2"),
        ("exams", lambda text: text.replace("2020-10-24T", "01/02/2020 "), "day or month first"),
        ("encounters", lambda text: text.replace(",ed,", ",ward 4,"), "map your words"),
        ("events", lambda text: "", "no header"),
    ],
)
def test_a_broken_table_stops_the_run_and_names_no_patient(home, table, change, message):
    rewrite(home, table, change)
    with pytest.raises(BrokenTableError, match=message) as caught:
        snapshot(home)
    assert "00042" not in str(caught.value)


def test_times_with_no_offset_need_the_sites_zone(home):
    rewrite(home, "exams", lambda text: text.replace("+00:00", ""))
    with pytest.raises(BrokenTableError, match="no UTC offset"):
        snapshot(home, timezone=None)


@given(
    st.integers(0, 2**31).map(lambda seconds: datetime.fromtimestamp(seconds, UTC)),
    st.sampled_from([ZONE, "America/Chicago"]),
)
def test_a_local_time_spans_the_instant_that_it_came_from(moment, zone):
    text = moment.astimezone(ZoneInfo(zone)).strftime("%d/%m/%Y %H:%M:%S.%f")
    earliest, latest, _ = TimeReader("", ZoneInfo(zone), "dmy").spans(pl.Series([text])).row(0)
    assert moment in (earliest, latest)


def test_the_repeated_hour_spans_both_instants():
    assert TimeReader("", ZoneInfo(ZONE), None).spans(pl.Series(["2020-10-25 02:30"])).row(0) == (
        at(24.5),
        at(25.5),
        False,
    )


def test_the_dictionary_has_the_papers_24_labs():
    assert sum(variable.kind is Kind.LAB and variable.by_default for variable in DICTIONARY.values()) == 24


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[scoring]\nlive_form = 2020-01-01", "scoring.live_form: no such setting"),
        ('timezone = "Mars/Olympus"', "timezone"),
        ('[source.codes]\nHR = "pulse"', "neither a variable nor a code"),
        ("[source", "not valid"),
    ],
)
def test_a_bad_configuration_says_what_to_mend(tmp_path, text, message):
    (tmp_path / "forewarn.toml").write_text(text)
    with pytest.raises(ConfigError, match=message):
        load_settings(tmp_path / "forewarn.toml")


def test_a_focused_read_learns_from_the_rows_that_it_passes_over(tmp_path):
    tables, recent = plain_tables("a"), Focus(since=at(0), thin=True)
    tables["observations"] += [observation("a", "ldh", "1,250", 1), observation("old", "ldh", "250,5", -500)]
    tables["observations"] += [observation("a", "spo2", "see note", hour) for hour in range(5)]
    write_warehouse(tmp_path / "warehouse", tables | {"observations": tables["observations"][:4]})
    settings = settings_for(tmp_path, variables={"ldh": DICTIONARY["ldh"].model_copy(update={"plausible": (0, 2000)})})
    assert 1.25 in read_snapshot(settings, at(100), period=recent).tables["observations"]["value"]
    # The patient's own rows are mostly unreadable, and the table as a whole is not.
    tables["observations"] += [observation("old", "spo2", 95, -500 - hour) for hour in range(40)]
    write_warehouse(tmp_path / "warehouse", tables)
    assert read_snapshot(settings, at(100), period=recent).set_aside == {"observations": {"unreadable_value": 5}}


def test_a_workbook_gives_the_same_rows_as_its_csv(home):
    tables = plain_tables("00042", "NA")
    tables["observations"] += [observation("NA", "ldh", 250.125, 22), observation("NA", "ldh", 15.5, 3)]
    write_warehouse(home / "warehouse", tables)
    clean = snapshot(home).tables["observations"]
    (home / "warehouse" / "observations.csv").unlink()
    tables["observations"][-1]["value"] = "15,5"  # typed as text
    with xlsxwriter.Workbook(
        home / "warehouse" / "Observations.XLSX", {"default_date_format": "dd/mm/yy hh:mm"}
    ) as book:
        sheet, _ = book.add_worksheet(), book.add_worksheet()
        sheet.write_row(0, 0, ["Export of 24 October"])
        sheet.write_row(2, 0, [name.title() for name in tables["observations"][0]])
        for number, row in enumerate(tables["observations"]):  # one of its times is a local midnight
            cells = [
                c.astimezone(ZoneInfo(ZONE)).replace(tzinfo=None) if isinstance(c, datetime) else c
                for c in row.values()
            ]
            sheet.write_row(4 + number, 0, cells)
    assert_frame_equal(snapshot(home).tables["observations"], clean)


def test_a_time_in_the_hour_that_clocks_skip_is_not_lost():
    cells = pl.Series(["2020-03-29 01:30", "2020-03-29 02:30", "2020-03-29"])
    spans = TimeReader("", ZoneInfo(ZONE), None).spans(cells)
    assert spans["latest"].dt.strftime("%H:%M").to_list() == ["00:30", "01:30", "21:59"]


def test_a_password_in_the_settings_is_refused_and_not_repeated(tmp_path):
    (tmp_path / "forewarn.toml").write_text('source.database.url = "postgresql://me:hunter2@db/warehouse"')
    with pytest.raises(ConfigError, match="password_env") as caught:
        load_settings(tmp_path / "forewarn.toml")
    assert "hunter2" not in str(caught.value)


def test_checks_in_several_threads_each_see_their_own_rows():
    batches = [pd.DataFrame({"kind": [number % 2 == 0] * 5}) for number in range(24)]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(broken_columns, batches, [0.0] * 24)) == [[], ["kind"]] * 12
