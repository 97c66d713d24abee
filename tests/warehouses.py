"""Warehouses for tests: written by hand, or at random with every trap that the time rules name."""

import csv
import os
import random
from datetime import UTC, date, datetime, timedelta

import numpy as np

from forewarn_models.phantom import chest_phantom
from forewarn_models.radiograph.writing import encoded, radiograph_dataset
from forewarn_schemas.config import Settings
from forewarn_schemas.documents import merged
from forewarn_schemas.tables import TABLES

T0 = datetime(2020, 10, 24, tzinfo=UTC)  # the clocks in Berlin go back 25 hours later
ZONE = "Europe/Berlin"
CODES = {"heart_rate": ("8867-4", "/min"), "spo2": ("59408-5", "%"), "ldh": ("2532-0", "U/L"), "test": ("94500-6", "")}


def at(hours):
    return T0 + timedelta(hours=hours)


def write_warehouse(folder, tables):
    folder.mkdir(parents=True, exist_ok=True)
    for name, table in TABLES.items():
        rows = tables.get(name, [])
        header = list(dict.fromkeys([*(c.name for c in table.columns), *(key for row in rows for key in row)]))
        with (folder / f"{name}.csv").open("w", newline="") as file:
            writer = csv.DictWriter(file, header)
            writer.writeheader()
            writer.writerows({k: v.isoformat() if isinstance(v, date) else v for k, v in row.items()} for row in rows)
    return folder


def write_image(path, seed=0, cut=False, **tags):
    dataset = radiograph_dataset(chest_phantom(np.random.default_rng(seed), seed % 10 / 10, 72, 64), "", str(seed))
    for tag, value in tags.items():
        setattr(dataset, tag, value)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(encoded(dataset)[: 3000 if cut else None])
    os.utime(path, (0, 0))
    return path


def settings_for(home, model=None, **changes):
    content = {
        "timezone": ZONE,
        "source": {"path": home / "warehouse"},
        "store": {"path": home / "store"},
        "scoring": {"model": model, "live_from": at(-100)},
    }
    return Settings.model_validate(merged(content, changes))


def observation(patient, name, value, hours, delay=0, **more):
    code, unit = CODES[name]
    times = {"occurred_at": at(hours), "available_at": at(hours + delay)}
    return {"patient_id": patient, "code": code, "value": value, "unit": unit, **times, **more}


def event(patient, kind, hours, delay=0, **more):
    return {"patient_id": patient, "kind": kind, "occurred_at": at(hours), "available_at": at(hours + delay), **more}


def plain_tables(*patients):
    """Each patient has an open stay, a positive test, a heart rate, and exam `x<patient>` at hour 1.5."""
    tables = {name: [] for name in TABLES}
    for p in patients:
        tables["patients"].append({"patient_id": p, "birth_date": date(1950, 3, 1), "sex": "F"})
        stay = {"encounter_id": f"v{p}", "patient_id": p, "setting": "ed"}
        tables["encounters"].append(stay | {"started_at": at(0), "available_at": at(0)})
        exam = {"exam_id": f"x{p}", "patient_id": p, "image": f"images/{p}"}
        tables["exams"].append(exam | {"acquired_at": at(1.5), "available_at": at(1.5)})
        tables["observations"] += [observation(p, "test", "Detected", 0), observation(p, "heart_rate", 90, 1)]
    return tables


def random_tables(seed, patients, span):
    """Times fall on a coarse grid, so that ties and window edges are common. `span` scales them, in hours."""
    rng = random.Random(seed)
    tables = {name: [] for name in TABLES}

    def time(low, high):
        return round(rng.uniform(low, high) * span * 2) / 2

    def delay():
        return rng.choice([0, 0, 0, 0.5, -1, time(0, 0.3), time(0, 1)])

    for number in range(patients):
        p = f"{number:03}"
        tables["patients"].append(
            {"patient_id": p, "birth_date": date(rng.randint(1930, 2010), 10, rng.randint(23, 27))}
        )
        start, encounters = time(-0.3, 0.1), []
        for visit in range(rng.randint(1, 3)):
            end = start + 0.5 + time(0, 0.8)
            row = {"encounter_id": f"v{p}{visit}", "patient_id": p, "setting": rng.choice(["ed", "inpatient"])}
            row |= {"started_at": at(start), "available_at": at(start + delay())}
            closed = {"ended_at": at(end), "disposition": rng.choice(["home", "home", "transfer", "hospice"])}
            versions = [
                row,
                row | closed | {"available_at": max(at(end + delay()), row["available_at"] + timedelta(hours=1))},
            ]
            tables["encounters"] += rng.choice([versions, versions, [row | closed], [row]])
            encounters.append(row["encounter_id"])
            start = end + rng.choice([0, 6, 6.5, time(0, 0.3)])
        for exam in range(rng.randint(1, 3)):
            hours = time(0, 0.6)
            row = {"exam_id": f"x{p}{exam}", "patient_id": p, "encounter_id": rng.choice([None, None, *encounters])}
            times = {"acquired_at": at(hours), "available_at": at(hours + delay())}
            tables["exams"].append(row | times | {"image": f"images/{rng.randint(0, 9)}.dcm"})
            for edge in (-24, -12, 0, 24):
                name = rng.choice(["heart_rate", "ldh", "test"])
                value = "Positive" if name == "test" else rng.randint(60, 99)
                tables["observations"].append(observation(p, name, value, hours + edge, delay()))
        for _ in range(rng.randint(0, 14)):
            name, hours = rng.choice(list(CODES)), time(-0.8, 0.8)
            for version in range(rng.choice([1, 1, 2, 3])):
                value = rng.choice(["Detected", "Not detected"]) if name == "test" else rng.randint(60, 99)
                status = "cancelled" if version and rng.random() < 0.3 else None
                tables["observations"].append(observation(p, name, value, hours, delay(), status=status))
        for _ in range(rng.choice([0, 0, 1, 1, 2])):
            row = event(p, rng.choice(["icu", "intubation", "death", "dialysis"]), time(-0.3, 2), delay())
            if rng.random() < 0.25:
                row["occurred_at"] = row["occurred_at"].date()
            tables["events"].append(row)
            if rng.random() < 0.2:
                later = row["available_at"] + timedelta(hours=time(0, 0.5))
                tables["events"].append(row | {"status": "cancelled", "available_at": later})
    return tables


def delivered_by(tables, moment):
    return {name: [r for r in rows if r.get("available_at", moment) <= moment] for name, rows in tables.items()}
