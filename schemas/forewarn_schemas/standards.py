"""The code sets by which OMOP and FHIR sources are read. Each is the site's to confirm."""

from pathlib import Path

from forewarn_schemas.documents import Strict, read_toml
from forewarn_schemas.population import Name

OMOP_VOCABULARY: dict[str, dict[str, str]] = read_toml(Path(__file__).with_name("omop.toml"))


class Omop(Strict):
    """Concept ids, but for `icu_care_sites`."""

    ed: tuple[int, ...] = (9203, 262)
    inpatient: tuple[int, ...] = (9201, 8717, 32037, 581379)
    outpatient: tuple[int, ...] = (9202,)
    icu: tuple[int, ...] = (32037, 581379)
    icu_care_sites: tuple[int, ...] = ()
    procedures: dict[Name, tuple[int, ...]] = {"intubation": (4013354, 44790095, 40487536)}
    devices: dict[Name, tuple[int, ...]] = {}
    discharged_to: dict[Name, tuple[int, ...]] = {"transfer": (8717, 9201), "hospice": (8546,), "died": (4216643,)}
    positive: tuple[int, ...] = (4126681, 45877985, 9191, 45884084, 4181412, 45879438)
    negative: tuple[int, ...] = (9189, 9190, 45878583, 45880296)
    units: dict[int, str] = {}
    midnight_is_unknown: bool = True
    loaded_at: str | None = None  # a column of the site's own, in measurement and the tables of events


class Fhir(Strict):
    # Patterns, for a Location's id, name or type.
    icu_locations: tuple[str, ...] = ("ICU", "CCU", "PEDICU", "*intensive care*", "*ICU)", "*(CCU)")
    procedures: dict[Name, tuple[str, ...]] = {"intubation": ("112798008", "447996002")}
    mrn_system: str | None = None  # by default the identifier of type MR, or the only one
    use_last_updated: bool = True  # as the time that a resource with no `issued` became available
