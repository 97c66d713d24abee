"""OMOP and FHIR sources: the public extracts, and each trap."""

import csv
import gzip
import json
import zipfile
from collections import Counter
from datetime import UTC, datetime

import polars as pl
import pytest

import forewarn
from forewarn.sources.canonical import GOOD, table_readers
from forewarn.sources.focus import Focus
from forewarn_schemas.config import Settings
from forewarn_schemas.errors import BrokenTableError


def settings_of(folder, format, **source):
    return Settings.model_validate(
        {"timezone": "UTC", "source": {"path": folder, "format": format, **source}, "store": {"path": folder / "store"}}
    )


def read(folder, format, table, *columns):
    rows = table_readers(settings_of(folder, format))[table].whole().filter(GOOD)
    return rows.select(columns).with_columns(pl.col(pl.Datetime("us", "UTC")).dt.strftime("%m-%d %H:%M")).rows()


def test_the_omop_extract_loads_with_the_counts_of_its_files(shared, tmp_path):
    zipfile.ZipFile(next((shared / "data" / "synthea-omop").glob("*.zip"))).extractall(tmp_path)
    rows = {path.stem: list(csv.DictReader(path.open())) for path in tmp_path.glob("*.csv")}
    found = forewarn.check(settings_of(tmp_path, "omop"), spark=False)
    assert (found.rows["patients"], found.rows["encounters"]) == (len(rows["PERSON"]), len(rows["VISIT_OCCURRENCE"]))
    assert found.events["death"] == len(rows["DEATH"])
    codes = Counter(row["measurement_source_value"] for row in rows["MEASUREMENT"])
    measured = sum(
        count
        for name, count in found.variables.items()
        if settings_of(tmp_path, "omop").dictionary[name].kind != "condition"
    )
    assert (
        measured + found.unmapped_observations + sum(found.set_aside.get("observations", {}).values()) == codes.total()
    )
    assert [found.variables[name] for name in ("heart_rate", "systolic_bp", "sars_cov_2")] == [
        codes[code] for code in ("8867-4", "8480-6", "94531-1")
    ]
    assert next(iter(found.unmapped_codes.items())) == ("3036277", codes["8302-2"]) and "d_dimer" in found.never_found
    assert [test.name for test in found.tests if not test.ok] == ["exams"]


def test_the_fhir_extract_loads_with_the_counts_of_its_files(shared, tmp_path):
    folder = shared / "data" / "mimic-iv-demo-fhir"
    resources = [
        json.loads(line) for path in folder.glob("*.gz") for line in gzip.decompress(path.read_bytes()).splitlines()
    ]
    kinds = Counter(resource["resourceType"] for resource in resources)
    parts = [part for r in resources for part in (r, *r.get("component", ())) if "valueQuantity" in part]
    codes = Counter(part["code"]["coding"][0]["code"] for part in parts)
    settings = settings_of(folder, "fhir", fhir={"procedures": {"intubation": ["224385"]}})
    found = forewarn.check(settings.model_copy(update={"store": settings_of(tmp_path, "fhir").store}), spark=False)
    assert (found.rows["patients"], found.rows["encounters"]) == (kinds["Patient"], kinds["Encounter"])
    assert found.rows["observations"] + found.set_aside["observations"].get("impossible_value", 0) == codes.total()
    assert found.variables["heart_rate"] == codes["8867-4"] and found.variables["systolic_bp"] > 1000
    assert found.events["death"] == sum("deceasedDateTime" in resource for resource in resources)
    assert found.events["intubation"] == sum('"224385"' in json.dumps(resource.get("code")) for resource in resources)
    assert found.events["icu"] >= sum(resource.get("class", {}).get("code") == "ACUTE" for resource in resources)


def test_omop_conventions_are_not_taken_for_facts(tmp_path):
    visit = "visit_occurrence_id,person_id,visit_concept_id,visit_start_date,visit_start_datetime,"
    visit += "visit_end_date,visit_end_datetime,visit_type_concept_id"
    tables = {
        "visit_occurrence": [
            visit,
            "1,1,9201,2020-03-01,2020-03-01 08:00:00,2020-03-09,2020-03-09 02:00:00,32220",
            "2,2,9203,2020-03-01,2020-03-01 23:00:00,2020-03-01,2020-03-01 23:00:00,0",
        ],
        "measurement": [
            "person_id,measurement_concept_id,measurement_date,measurement_datetime,value_as_number,value_as_concept_id,unit_concept_id,unit_source_value",
            "1,3016723,2020-03-02,2020-03-02 00:00:00,1.5,,8840,umol/L",
            "1,706163,2020-03-02,2020-03-02 09:30:00,,9191,0,",
        ],
        "visit_detail": [
            "person_id,visit_detail_concept_id,visit_detail_start_date,visit_detail_start_datetime",
            "1,32037,2020-03-03,2020-03-03 00:00:00",
        ],
        "procedure_occurrence": [
            "person_id,procedure_concept_id,procedure_date,procedure_datetime",
            "1,4013354,2020-03-04,2020-03-04 05:00:00",
            "2,4177224,2020-03-04,",
        ],
        "death": ["person_id,death_date,death_datetime", "2,2020-04-30,"],
    }
    for name, lines in tables.items():
        (tmp_path / f"{name}.csv").write_text("\n".join(lines) + "\n")
    assert read(tmp_path, "omop", "encounters", "setting", "ended_at") == [("inpatient", None), ("ed", "03-02 23:59")]
    assert read(tmp_path, "omop", "observations", "variable", "value", "known_at") == [
        ("creatinine", 1.5, "03-02 23:59"),
        ("sars_cov_2", 1, "03-02 09:30"),
    ]
    assert read(tmp_path, "omop", "events", "kind", "occurred_at", "occurred_until") == [
        ("icu", "03-03 00:00", "03-03 23:59"),
        ("intubation", "03-04 05:00", "03-04 05:00"),
        ("death", "04-01 00:00", "04-30 23:59"),
    ]


def time(hour):
    return datetime(2020, 3, 1, hour, tzinfo=UTC).isoformat()


def result(id, code, value, updated, /, status="final", **quantity):
    return {
        "resourceType": "Observation",
        "id": id,
        "meta": {"lastUpdated": time(updated)},
        "status": status,
        "subject": {"reference": "https://example.org/fhir/Patient/p/_history/2"},
        "code": {"coding": [{"code": "local"}, {"code": code}]},
        "effectiveDateTime": time(1),
        "valueQuantity": {"value": value, **quantity},
    }


def export(folder, *files):
    for number, resources in enumerate(([{"resourceType": "Patient", "id": "p"}], *files)):
        (folder / f"{number}.ndjson").write_text("".join(json.dumps(resource) + "\n" for resource in resources))
    return folder


def test_fhir_resources_that_come_again_are_corrected_from_the_time_that_they_came(tmp_path):
    first = [
        result("resent", "8867-4", 80, 2, code="/min"),
        result("withdrawn", "9279-1", 30, 2, code="/min"),
        result("amended", "10839-9", 0.01, 2, code="ng/mL", comparator="<"),
        result("deleted", "59408-5", 70, 2, code="%"),
        result("retyped", "8310-5", 39, 2, code="Cel"),
    ]
    second = [
        first[0],
        result("withdrawn", "9279-1", 30, 5, "entered-in-error", code="/min"),
        result("amended", "10839-9", 2, 5, "corrected", code="ng/mL"),
        result("never seen", "8480-6", 50, 5, "entered-in-error", code="mm[Hg]"),
        result("retyped", "8310-5", 39, 6, "entered-in-error", code="Cel"),
        result("its successor", "8310-5", 37, 5, code="Cel"),
    ]
    deletion = {
        "resourceType": "Bundle",
        "timestamp": time(7),
        "entry": [{"request": {"method": "DELETE", "url": "Observation/deleted"}}],
    }
    rows = read(
        export(tmp_path, second, first, [deletion]),
        "fhir",
        "observations",
        "variable",
        "known_at",
        "value",
        "cancelled",
    )
    assert sorted((name, at[6:8], None if cancelled else value) for name, at, value, cancelled in rows) == [
        ("heart_rate", "02", 80),
        ("respiratory_rate", "02", 30),
        ("respiratory_rate", "05", None),
        ("spo2", "02", 70),
        ("spo2", "07", None),
        ("temperature", "02", 39),
        ("temperature", "05", 37),
        ("troponin_i", "02", 0.01),
        ("troponin_i", "05", 2),
    ]


def test_a_fhir_encounter_passes_from_emergency_to_a_bed_in_the_icu(tmp_path):
    encounter = {
        "resourceType": "Encounter",
        "id": "e",
        "status": "in-progress",
        "subject": {"reference": "Patient/p"},
        "class": {"code": "IMP"},
        "period": {"start": time(1), "end": time(23)},
        "classHistory": [{"class": {"code": "EMER"}, "period": {"start": time(1), "end": time(4)}}],
        "location": [{"location": {"reference": "Location/bed"}, "period": {"start": time(9)}}],
    }
    places = [
        {"resourceType": "Location", "id": "unit", "type": [{"coding": [{"code": "ICU"}]}]},
        {"resourceType": "Location", "id": "bed", "partOf": {"reference": "Location/unit"}},
    ]
    export(tmp_path, [encounter], places)
    assert read(tmp_path, "fhir", "encounters", "setting", "started_at", "ended_at") == [
        ("ed", "03-01 01:00", "03-01 04:00"),
        ("inpatient", "03-01 04:00", None),
    ]
    assert read(tmp_path, "fhir", "events", "kind", "occurred_at") == [("icu", "03-01 09:00")]


def test_an_incomplete_fhir_export_is_refused(tmp_path):
    export(tmp_path, [{"resourceType": "OperationOutcome", "issue": [{"severity": "error"}]}])
    with pytest.raises(BrokenTableError, match="may be incomplete"):
        read(tmp_path, "fhir", "patients", "patient_id")
    (tmp_path / "1.ndjson").write_text(json.dumps(result("a", "8867-4", 80, 2)) + '\n{"resourceType": "Obs')
    with pytest.raises(BrokenTableError, match=r"cut short .* line 2"):
        read(tmp_path, "fhir", "observations", "patient_id")


def test_a_job_keeps_only_its_own_fhir_observations_with_their_corrections(tmp_path):
    def of(patient, resource, **changes):
        return resource | {"subject": {"reference": f"Patient/{patient}"}} | changes

    rate, later = result("moved", "8867-4", 80, 2, code="/min"), "2020-06-01T10:00:00Z"
    resources = [
        of("p", rate),
        of("q", result("moved", "8867-4", 80, 5, "corrected", code="/min")),
        of("q", rate, id="old"),
        of("r", rate, id="late", issued=later),
        of("s", rate, id="new", effectiveDateTime=later),
    ]
    reader = table_readers(settings_of(export(tmp_path, resources), "fhir"))["observations"]
    rows = reader.whole(Focus(pl.Series(["p"]), since=datetime(2020, 6, 1, tzinfo=UTC)))
    assert sorted(rows.select("patient_id", "cancelled").rows()) == [
        ("p", False),
        ("p", True),
        ("q", False),
        ("r", False),
        ("s", False),
    ]
