"""The time rules, row by row and hour by hour. It shares no code with the Spark version, and is its oracle."""

from datetime import UTC, datetime, time, timedelta
from zoneinfo import ZoneInfo

from warehouses import CODES, ZONE

HOUR = timedelta(hours=1)
ADVERSE = ("icu", "intubation", "death")


def span(row):
    moment = row["occurred_at"]
    if isinstance(moment, datetime):
        return moment, moment
    first, after = (datetime.combine(d, time(), ZoneInfo(ZONE)).astimezone(UTC) for d in (moment, moment + 24 * HOUR))
    return first, after - timedelta(microseconds=1)


def standing(rows, patient, now, key):
    winners = {}
    for row in rows:
        if row["patient_id"] == patient and row["available_at"] <= now and span(row)[1] <= now:
            value = {"Detected": 1, "Positive": 1, "Not detected": 0}.get(row.get("value"), row.get("value", 0))
            rank = (row["available_at"], row.get("status") == "cancelled", value)
            if (slot := (row[key], row["occurred_at"])) not in winners or rank > winners[slot][0]:
                winners[slot] = rank, row | {"value": value}
    return [row for rank, row in winners.values() if not rank[1]]


def encounters(tables, patient, now):
    rows = [
        r for r in tables["encounters"] if r["patient_id"] == patient and max(r["available_at"], r["started_at"]) <= now
    ]
    latest = {row["encounter_id"]: row for row in sorted(rows, key=lambda row: row["available_at"])}
    opened = [row if row.get("ended_at", now) <= now else row | {"ended_at": None} for row in latest.values()]
    return sorted(opened, key=lambda row: row["started_at"])


def adverse(tables, patient, now):
    return [span(row) for row in standing(tables["events"], patient, now, "kind") if row["kind"] in ADVERSE]


def stay_start(tables, exam, now):
    known, taken = encounters(tables, exam["patient_id"], now), exam["acquired_at"]
    if exam.get("encounter_id"):
        own = [e for e in known if e["encounter_id"] == exam["encounter_id"]]
    else:
        own = [e for e in known if e["started_at"] <= taken <= (e.get("ended_at") or taken)]
    if not own:
        return None
    start = own[-1]["started_at"]
    for earlier in reversed(known):
        if earlier["started_at"] < start <= (earlier.get("ended_at") or start) + 6 * HOUR:
            start = earlier["started_at"]
    return start


def decide(tables, exam, now):
    start, taken = stay_start(tables, exam, now), exam["acquired_at"]
    if start is None:
        return "waiting", "no_encounter"
    events = adverse(tables, exam["patient_id"], now)
    if any(last >= start and first <= taken for first, last in events):
        return "excluded", "after_adverse_event"
    if any(last > taken for _, last in events):
        return "excluded", "event_before_score"
    for row in standing(tables["observations"], exam["patient_id"], now, "code"):
        if row["code"] == "94500-6" and row["value"] and -336 * HOUR <= row["occurred_at"] - taken <= 24 * HOUR:
            return "eligible", None
    return "waiting", "no_positive_test"


def features(tables, exam, as_of):
    taken = exam["acquired_at"]
    rows = [r for r in standing(tables["observations"], exam["patient_id"], as_of, "code") if r["occurred_at"] <= taken]
    result, times = {}, []
    for name in ("heart_rate", "spo2"):
        seen = [(r["occurred_at"], r["value"]) for r in rows if r["code"] == CODES[name][0]]
        seen = [entry for entry in seen if entry[0] >= taken - 24 * HOUR]
        result[name] = max(seen)[1] if seen else None
        times += [moment for moment, _ in seen]
    end = max(times, default=taken)
    labs = [r["value"] for r in rows if r["code"] == CODES["ldh"][0] and end - 12 * HOUR <= r["occurred_at"] <= end]
    return result | {"ldh_min": min(labs, default=None), "ldh_max": max(labs, default=None)}


def label(tables, exam, as_of, hours, now):
    patient, taken = exam["patient_id"], exam["acquired_at"]
    end, events = taken + hours * HOUR, adverse(tables, patient, now)
    if end <= as_of or any(stay_start(tables, exam, as_of) <= last <= as_of for _, last in events):
        return "void"
    deliveries = [row["available_at"] for row in tables["events"] if max(row["available_at"], span(row)[1]) <= now]
    if not deliveries or max(deliveries) < end + 24 * HOUR:
        return "pending"
    if any(as_of < first and last <= end for first, last in events):
        return "positive"
    if any(first <= end and last > taken for first, last in events):
        return "censored"
    known = encounters(tables, patient, now)
    for visit in known:
        left = visit.get("ended_at")
        if left and taken <= left <= end and visit["disposition"] != "home":
            goes_on = any(visit["started_at"] < other["started_at"] <= left + 6 * HOUR for other in known)
            if visit["disposition"] == "hospice" or not goes_on:
                return "censored"
    return "negative"


def cohort(tables, now):
    result = {}
    for exam in tables["exams"]:
        ready = max(exam["acquired_at"], exam["available_at"])
        hour = first = ready if ready.minute == 0 else ready.replace(minute=0) + HOUR
        while hour <= now:
            status, reason = decide(tables, exam, hour)
            if status == "waiting" and hour == first + 48 * HOUR:
                status = "excluded"
            row = result[exam["exam_id"]] = {"status": status, "reason": reason, "as_of": None}
            if status == "eligible":
                row |= features(tables, exam, hour)
                row |= {f"label_{h}": label(tables, exam, hour, h, now) for h in (24, 48, 72, 96)}
            if status != "waiting":
                row["as_of"] = hour
                break
            hour += HOUR
    return result
