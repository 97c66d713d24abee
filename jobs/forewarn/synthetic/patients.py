"""One synthetic patient's stay. A hidden severity drives the opacities, the measurements and the outcome."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any

import numpy as np

from forewarn.sources.zones import ZONES
from forewarn_schemas.tables import TableName
from forewarn_schemas.variables import DICTIONARY

Row = dict[str, Any]
# A variable's value in the well, its change in the sickest, and its scatter.
VITALS: dict[str, tuple[float, float, float]] = {
    "heart_rate": (78, 38, 11),
    "respiratory_rate": (15, 16, 3.5),
    "temperature": (37, 1.6, 0.55),
    "systolic_bp": (132, -18, 16),
    "diastolic_bp": (78, -10, 10),
    "spo2": (98, -11, 2.4),
}
# The same for labs, on the log scale after the first.
LABS: dict[str, tuple[float, float, float]] = {
    "albumin": (4, -0.3, 0.1),
    "alt": (28, 0.5, 0.5),
    "bun": (14, 0.9, 0.4),
    "creatinine": (0.85, 0.6, 0.3),
    "d_dimer": (350, 1.8, 0.7),
    "ldh": (230, 1.0, 0.3),
    "lymphocytes": (1.6, -1.0, 0.4),
    "neutrophils": (4, 0.8, 0.4),
    "platelets": (235, -0.2, 0.3),
    "potassium": (4.1, 0.04, 0.1),
    "procalcitonin": (0.07, 2.2, 0.9),
    "sodium": (138, -0.02, 0.025),
    "troponin_i": (0.012, 1.6, 0.8),
}

# These, and the conditions, are for the other papers' recipes, and are taken on arrival only.
FIRST_LABS: dict[str, tuple[float, float, float]] = {
    "ast": (27, 0.7, 0.4),
    "bnp": (40, 1.6, 0.8),
    "crp": (14, 2.8, 0.6),
    "egfr": (98, -0.7, 0.25),
    "glucose": (104, 0.5, 0.2),
    "lactate": (1.0, 1.1, 0.3),
    "wbc": (6.2, 0.7, 0.25),
}
# The share of the well, and of the sickest, who have each.
CONDITIONS = {
    "hypertension": (0.25, 0.6),
    "diabetes": (0.1, 0.45),
    "heart_disease": (0.05, 0.4),
    "lung_disease": (0.05, 0.2),
    "liver_disease": (0.02, 0.05),
    "kidney_disease": (0.03, 0.25),
    "cancer": (0.04, 0.1),
    "hiv": (0.01, 0.02),
    "smoking": (0.2, 0.3),
}


@dataclass
class Patient:
    id: str
    arrived_at: datetime
    rng: np.random.Generator
    rows: dict[TableName, list[Row]] = field(default_factory=dict)
    opacities: dict[str, float] = field(default_factory=dict)  # by exam id
    readings: list[Row] = field(default_factory=list)

    def __post_init__(self) -> None:
        rng = self.rng
        severity = rng.beta(1.6, 2.6)
        # The image and the measurements each see part of the severity, so together they do better than either.
        lungs, body = np.clip(severity + rng.normal(0, 0.1, 2), 0, 1)
        age = np.clip(rng.normal(52 + 24 * severity, 14), 19, 97)
        admitted = rng.random() < 0.35 + 1.3 * severity
        in_ed = rng.uniform(4, 9)
        stay = in_ed + (rng.uniform(40, 90) + 110 * severity if admitted else 0)
        event = 1 + rng.exponential(np.exp(9.6 - 9.5 * severity))
        if event < stay:
            kind = rng.choice(["icu", "intubation", "death"], p=[0.65, 0.27, 0.08])
            self._add("events", event, rng.choice([0.2, 2, 20], p=[0.6, 0.3, 0.1]), kind=str(kind))
            stay = max(in_ed + 0.1, event) if kind == "death" else stay + 48
        elif rng.random() < 0.02:
            self._add("events", stay + rng.uniform(24, 200), 6, kind="icu")
        born = (self.arrived_at - timedelta(days=365.25 * age)).date()
        self.rows["patients"] = [{"patient_id": self.id, "birth_date": born, "sex": str(rng.choice(["F", "M"]))}]
        self._encounters(in_ed, stay)
        self._measurements(body, min(stay, event + 12, 120))
        self._exams(lungs, in_ed, stay)
        # A stream of their own, so that the rest of a patient does not depend on them.
        self.rng = rng.spawn(1)[0]
        self._background(body)
        self._course(severity, event if event < stay else None)
        self._read_zones()
        self.rng = rng

    def _background(self, severity: float) -> None:
        for name, (well, sickest) in CONDITIONS.items():
            if self.rng.random() < well + (sickest - well) * severity:
                self._add("observations", 0, 0.1, code=DICTIONARY[name].codes[0], value="yes")
        was_charted = any(row.get("unit") == "kg" for row in self.rows["observations"])
        for name, (well, change, scatter) in FIRST_LABS.items():
            if was_charted and self.rng.random() < 0.85:
                self._observe(name, well * np.exp(self.rng.normal(change * severity, scatter)), 0.15, 0.5)

    def _course(self, severity: float, first: float | None) -> None:
        """What comes around a first adverse event."""
        rng = self.rng
        if unwilling := rng.random() < 0.04:
            self._add("events", 0.5, 0.1, kind="do_not_intubate")
        if first is None:
            return
        if rng.random() < 0.4:
            support = rng.choice(["non_invasive_ventilation", "high_flow_oxygen", "vasopressor"])
            self._add("events", max(first - rng.uniform(0, 6), 1), 0.2, kind=str(support))
        kinds = {row["kind"] for row in self.rows["events"]}
        for kind, chance, hours in (("intubation", 0.9 * (not unwilling), (1, 20)), ("death", 0.7, (20, 46))):
            if not kinds & {kind, "death"} and rng.random() < chance * severity:
                self._add("events", first + rng.uniform(*hours), 0.2, kind=kind)

    def _read_zones(self) -> None:
        for exam_id, opacity in self.opacities.items():
            seen = self.rng.random(len(ZONES)) < 1.3 * opacity - 0.15
            for reader in ("A", "B"):
                scores = (seen ^ (self.rng.random(len(ZONES)) < 0.06)).astype(int).tolist()
                self.readings.append({"exam_id": exam_id, "reader": reader, **dict(zip(ZONES, scores, strict=True))})

    def _at(self, hours: float) -> datetime:
        return self.arrived_at + timedelta(minutes=round(60 * hours))

    def _add(self, table: TableName, hours: float, delay: float, **cells: Any) -> None:
        times = {"occurred_at": self._at(hours), "available_at": self._at(hours + delay)}
        self.rows.setdefault(table, []).append({"patient_id": self.id, **cells, **times})

    def _encounters(self, in_ed: float, stay: float) -> None:
        leaves = "transfer" if self.rng.random() < 0.02 else "home"
        spans = [("ed", 0.0, in_ed), ("inpatient", in_ed, stay)][: 1 + (stay > in_ed)]
        for setting, start, end in spans:
            row = {"encounter_id": f"V{self.id}-{setting}", "patient_id": self.id, "setting": setting}
            row_open: Row = row | {"started_at": self._at(start), "available_at": self._at(start + 0.1)}
            closed = {"ended_at": self._at(end), "disposition": leaves if end == stay else None}
            self.rows.setdefault("encounters", []).extend(
                [row_open, row_open | closed | {"available_at": self._at(end + 0.1)}]
            )

    def _observe(self, name: str, value: float, hours: float, delay: float) -> None:
        variable = DICTIONARY[name]
        value, unit = float(np.clip(value, *variable.plausible)), variable.unit
        if name == "temperature" and self.rng.random() < 0.3:
            value, unit = value * 1.8 + 32, "[degF]"
        if self.rng.random() < 0.001:
            value = 9_999_999  # a typing slip, to be set aside
        self._add("observations", hours, delay, code=variable.codes[0], value=f"{value:.4g}", unit=unit)

    def _measurements(self, severity: float, until: float) -> None:
        rng = self.rng
        result = "Detected" if rng.random() < 0.93 else "Not detected"
        self._add("observations", 0.3, rng.choice([0.7, 3, 14], p=[0.65, 0.25, 0.1]), code="94500-6", value=result)
        if rng.random() < 0.03:
            return  # nothing was charted
        bmi = rng.normal(27 + 4 * severity, 4)
        self._observe("bmi", bmi, 0.2, 0.1)
        self._observe("weight", bmi * rng.normal(1.7, 0.09) ** 2, 0.2, 0.1)
        for hours in _rounds(0.2, until, 8):
            for name, (well, change, scatter) in VITALS.items():
                self._observe(name, rng.normal(well + change * severity, scatter), hours, 0.1)
            flow = 4 if rng.random() < severity else 0
            self._add("observations", hours, 0.1, code="3151-8", value=str(flow), unit="L/min")
        for hours in _rounds(0.15, until, 24):
            delay = rng.choice([0.8, 6], p=[0.85, 0.15])
            for name, (well, change, scatter) in LABS.items():
                if rng.random() < 0.75:
                    self._observe(name, well * np.exp(rng.normal(change * severity, scatter)), hours, delay)

    def _exams(self, opacity: float, in_ed: float, stay: float) -> None:
        rng = self.rng
        times = [rng.uniform(0.6, 3), *rng.uniform(in_ed, stay, rng.poisson(0.5) * (stay > in_ed))]
        self.rows["exams"] = []
        for number, hours in enumerate(sorted(times), start=1):
            exam_id = f"X{self.id}-{number}"
            self.opacities[exam_id] = float(np.clip(opacity + rng.normal(0, 0.04), 0, 1))
            self.rows["exams"].append(
                {
                    "exam_id": exam_id,
                    "patient_id": self.id,
                    "acquired_at": self._at(hours),
                    "available_at": self._at(hours + rng.choice([0.1, 5], p=[0.95, 0.05])),
                    "image": f"images/{exam_id}.dcm",
                    "site": "north" if int(self.id) % 3 else "south",
                }
            )


def _rounds(first: float, until: float, every: float) -> Iterator[float]:
    yield from np.arange(first, until, every).tolist()
