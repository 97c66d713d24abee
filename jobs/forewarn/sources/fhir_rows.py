"""One FHIR R4 resource as canonical rows."""

import re
from collections.abc import Iterator
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Any

from forewarn.sources.ndjson import Export, Resource
from forewarn.sources.values import ICD_DETAIL, known_codes
from forewarn_schemas.config import Settings

Row = dict[str, Any]
_NEVER_HAPPENED = ("entered-in-error", "cancelled", "planned", "not-done", "preparation")
_OPEN = ("arrived", "triaged", "in-progress", "onleave")
_SETTINGS = {"EMER": "ed"} | dict.fromkeys(("IMP", "ACUTE", "NONAC", "OBSENC", "SS"), "inpatient")


def referred_id(reference: Resource | None, kind: str = "Patient") -> str | None:
    """From `Patient/1`, a full address, or a version of either."""
    text = (reference or {}).get("reference", "").split("/_history/")[0]
    return text.rpartition(f"{kind}/")[2].removeprefix("urn:uuid:") or None


def _codes(concept: Resource | None) -> list[str]:
    return [coding["code"] for coding in (concept or {}).get("coding", ()) if "code" in coding]


def stated_time(resource: Resource, stem: str) -> str | None:
    stated = resource.get(f"{stem}DateTime") or resource.get(f"{stem}Instant")
    return str(stated) if stated else resource.get(f"{stem}Period", {}).get("start")


class Converter:
    """A resource that says that nothing happened gives no row."""

    def __init__(self, settings: Settings, export: Export) -> None:
        self._sets, self._export, self._known = settings.source.fhir, export, known_codes(settings)
        self._answers = {word for variable in settings.dictionary.values() for word in (*variable.yes, *variable.no)}

    def patient(self, resource: Resource) -> Iterator[Row]:
        identifiers, system = resource.get("identifier", ()), self._sets.mrn_system
        own = [i for i in identifiers if (i.get("system") == system if system else "MR" in _codes(i.get("type")))]
        own = own or (identifiers if len(identifiers) == 1 and not system else [{}])
        links = (link.get("other") for link in resource.get("link", ()) if link.get("type") == "replaced-by")
        yield {
            "patient_id": resource.get("id"),
            "birth_date": born + "-07-01"[len(born) - 4 :] if (born := resource.get("birthDate")) else None,
            "sex": resource.get("gender"),
            "mrn": own[0].get("value"),
            "merged_into": referred_id(next(links, None)),
        }

    def death(self, resource: Resource) -> Iterator[Row]:
        if resource.get("deceasedDateTime") or resource.get("deceasedBoolean"):
            yield {"patient_id": resource.get("id"), "kind": "death", "occurred_at": resource.get("deceasedDateTime")}

    def encounter(self, resource: Resource) -> Iterator[Row]:
        """One that passed from the emergency department to a ward gives a row for each part."""
        if resource.get("status") in _NEVER_HAPPENED:
            return
        period, own = resource.get("period", {}), resource.get("class", {}).get("code")
        history = (part for part in resource.get("classHistory", ()) if part.get("period", {}).get("end"))
        earlier = [part for part in history if part.get("class", {}).get("code") != own]
        common = {"patient_id": referred_id(resource.get("subject"))}
        for number, part in enumerate(earlier, 1):
            yield common | {
                "encounter_id": f"{resource.get('id')}#{number}",
                "setting": _SETTINGS.get(part.get("class", {}).get("code"), "outpatient"),
                "started_at": part["period"].get("start", period.get("start")),
                "ended_at": part["period"]["end"],
            }
        over = resource.get("status") not in _OPEN
        left_for = next(iter(_codes(resource.get("hospitalization", {}).get("dischargeDisposition"))), None)
        yield common | {
            "encounter_id": resource.get("id"),
            "setting": _SETTINGS.get(own, "outpatient"),
            "started_at": earlier[-1]["period"]["end"] if earlier else period.get("start"),
            "ended_at": period.get("end") if over else None,
            "disposition": ("hospice" if left_for == "hosp" else left_for) if over else None,
        }

    def _is_icu(self, *names: str | None) -> bool:
        patterns = self._sets.icu_locations
        return any(fnmatchcase(name.lower(), pattern.lower()) for name in names if name for pattern in patterns)

    @cached_property
    def _icus(self) -> set[str]:
        places = {place.get("id", ""): place for place in self._export.resources("Location")}
        found = {
            key
            for key, place in places.items()
            if self._is_icu(place.get("name"), *(code for kind in place.get("type", ()) for code in _codes(kind)))
        }
        while inside := {key for key, p in places.items() if referred_id(p.get("partOf"), "Location") in found} - found:
            found |= inside  # rooms and beds
        return found

    def icu(self, resource: Resource) -> Iterator[Row]:
        for stay in resource.get("location", ()) if resource.get("status") not in _NEVER_HAPPENED else ():
            place = referred_id(stay.get("location"), "Location")
            is_icu = place in self._icus or self._is_icu(place, stay.get("location", {}).get("display"))
            if is_icu and stay.get("status") not in ("planned", "reserved"):
                only = resource.get("period", {}) if len(resource["location"]) == 1 else {}
                start = stay.get("period", only).get("start")
                yield {"patient_id": referred_id(resource.get("subject")), "kind": "icu", "occurred_at": start}

    def procedure(self, resource: Resource) -> Iterator[Row]:
        for kind, codes in self._sets.procedures.items():
            if resource.get("status") not in _NEVER_HAPPENED and set(codes) & set(_codes(resource.get("code"))):
                at = stated_time(resource, "performed")
                yield {"patient_id": referred_id(resource.get("subject")), "kind": kind, "occurred_at": at}

    def _value(self, part: Resource) -> Row:
        if quantity := part.get("valueQuantity"):
            number = quantity.get("value")
            value = None if number is None else f"{quantity.get('comparator', '')}{number}"
            return {"value": value, "unit": quantity.get("code") or quantity.get("unit")}
        if concept := part.get("valueCodeableConcept"):
            shown = [coding.get("display") for coding in concept.get("coding", ())]
            words = [word for word in (*_codes(concept), concept.get("text"), *shown) if word]
            return {"value": max(words, key=lambda word: word.lower() in self._answers, default=None)}
        plain = (part[key] for key in ("valueString", "valueInteger", "valueBoolean") if key in part)
        return {"value": next(map(str, plain), None)}

    def observation(self, resource: Resource) -> Iterator[Row]:
        """A panel, such as blood pressure, gives a row for each of its parts."""
        if resource.get("status") in _NEVER_HAPPENED:
            return
        common = {"patient_id": referred_id(resource.get("subject")), "occurred_at": stated_time(resource, "effective")}
        for part in (resource, *resource.get("component", ())):
            value, codes = self._value(part), _codes(part.get("code"))
            if value["value"] is not None or not part.get("component"):
                code = max(codes, key=lambda code: code.lower() in self._known, default="uncoded")
                yield common | value | {"code": code}

    def condition(self, resource: Resource) -> Iterator[Row]:
        if not {"refuted", "entered-in-error"} & set(_codes(resource.get("verificationStatus"))):
            codes = (re.sub(ICD_DETAIL, r"\1", code) for code in _codes(resource.get("code")))
            at = resource.get("recordedDate") or stated_time(resource, "onset")
            if code := next((code for code in codes if code.lower() in self._known), None):
                yield {
                    "patient_id": referred_id(resource.get("subject")),
                    "code": code,
                    "value": "yes",
                    "occurred_at": at,
                }

    def study(self, resource: Resource) -> Iterator[Row]:
        series = resource.get("series", ())
        modalities = {each.get("code") for each in (*resource.get("modality", ()), *(s["modality"] for s in series))}
        if resource.get("status") not in _NEVER_HAPPENED and (not modalities or modalities & {"CR", "DX"}):
            uids = (i.get("value") for i in resource.get("identifier", ()) if i.get("system") == "urn:dicom:uid")
            yield {
                "exam_id": resource.get("id"),
                "patient_id": referred_id(resource.get("subject")),
                "acquired_at": resource.get("started"),
                "image": (next(uids, None) or "").removeprefix("urn:oid:"),
            }
