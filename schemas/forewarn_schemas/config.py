"""The site's settings, from `forewarn.toml`."""

import os
from datetime import date, datetime
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from zoneinfo import ZoneInfo

from pydantic import AwareDatetime, Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

from forewarn_schemas.connections import Database, Outputs, Pacs, Receiver
from forewarn_schemas.documents import Strict, merged, read_toml, validated
from forewarn_schemas.errors import ConfigError
from forewarn_schemas.places import Place, PlaceSetting, place
from forewarn_schemas.population import Name, Population, PositiveTest
from forewarn_schemas.standards import Fhir, Omop
from forewarn_schemas.tables import TABLES, TableName, Type
from forewarn_schemas.variables import DICTIONARY, Variable

DEFAULT_FILE = Path("forewarn.toml")
CONFIG_VARIABLE = "FOREWARN_CONFIG"
Feed = Literal["vitals", "labs", "tests", "encounters", "events"]
STALE_AFTER_HOURS: dict[Feed, float] = {"vitals": 6, "labs": 24, "tests": 72, "encounters": 24, "events": 96}
_PATH_SETTINGS = (
    *("source.path", "source.images", "store.path", "scoring.model", "outputs.fhir"),
    *(f"{section}.tls.{file}" for section in ("pacs", "receiver") for file in ("ca", "certificate", "key")),
)


class TableMapping(Strict):
    file: str | None = None  # a file or folder in the warehouse, if not named after the table
    table: str | None = None  # the same in a database
    query: str | None = None
    columns: dict[str, str] = {}  # canonical name -> the source's
    words: dict[str, dict[str, str]] = {}  # per column: the source's word -> canonical
    delay_hours: NonNegativeFloat = 0  # added to a row's own time where it has no `available_at`


class Source(Strict):
    path: PlaceSetting | None = None
    database: Database | None = None
    format: Literal["tables", "omop", "fhir"] = "tables"
    omop: Omop = Omop()
    fhir: Fhir = Fhir()
    images: PlaceSetting | None = None
    discover_exams: bool | None = None  # by default, if there is no exams table
    discover_from: date | None = None  # the first day to ask a PACS for, in jobs that span all history
    check_patient_ids: bool = True
    date_order: Literal["dmy", "mdy"] | None = None
    decimal_mark: Literal[".", ","] | None = None
    tables: dict[TableName, TableMapping] = {}
    codes: dict[str, str] = {}  # local code -> a dictionary code or variable
    units: dict[str, str] = {}  # code -> the unit of its rows that state none
    max_bad_share: float = Field(0.2, ge=0, lt=1)
    events_complete_through: AwareDatetime | None = None
    events_complete_within_hours: NonNegativeFloat | None = None
    reporting_lag_hours: NonNegativeFloat = 24
    stale_after_hours: dict[Feed, PositiveFloat] = {}

    def mapping(self, table: TableName) -> TableMapping:
        return self.tables.get(table, TableMapping())

    @property
    def is_set(self) -> bool:
        return bool(self.path or self.database)

    @property
    def stale_after(self) -> dict[Feed, float]:
        return STALE_AFTER_HOURS | self.stale_after_hours

    @model_validator(mode="after")
    def _mappings_name_real_columns(self) -> Self:
        if self.format == "fhir" and self.path is None:
            raise ValueError("a FHIR export is a folder: set `path`")
        for name, mapping in self.tables.items():
            if sum(map(bool, (mapping.file, mapping.table, mapping.query))) > 1:
                raise ValueError(f"{name} takes one of `file`, `table` and `query`")
            if (mapping.table or mapping.query) and not self.database:
                raise ValueError(f"{name} names a table or a query, which needs [source.database]")
            columns = {column.name: column for column in TABLES[name].columns}
            if unknown := sorted(set(mapping.columns) - set(columns)):
                raise ValueError(f'{name} has no column {unknown[0]}; write `canonical_name = "your name"`')
            for column, words in mapping.words.items():
                if column not in columns or columns[column].type is not Type.WORD:
                    raise ValueError(f"{name}.{column} is not a column of coded words")
                if columns[column].closed and not set(words.values()) <= set(columns[column].words):
                    raise ValueError(f"{name}.{column} must map onto {', '.join(columns[column].words)}")
        return self


class Store(Strict):
    path: PlaceSetting = Path("forewarn-store")


class Scoring(Strict):
    model: PlaceSetting | None = None
    live_from: Annotated[datetime | date, Field(union_mode="smart")] | None = None
    lookback_hours: PositiveInt = 72
    reconcile_every_hours: PositiveInt = 24
    retry_hours: NonNegativeFloat = 48
    commit_every: PositiveInt = 256  # exams; the most that an interruption can cost


class Audit(Strict):
    subgroups: tuple[str, ...] = ()  # columns of the source, beside sex, age band, site, device and setting
    age_bands: tuple[PositiveInt, ...] = (50, 65, 80)  # where each band after the first starts
    min_cell: int = Field(11, ge=2)  # patients
    trained_elsewhere: bool = False  # for a model whose split is not in the store


class Drift(Strict):
    min_exams: int = Field(50, ge=5)  # that a window widens to hold
    max_days: int = Field(90, ge=7, le=3660)
    false_alarm_rate: float = Field(0.004, gt=0, lt=0.5)  # of one report, over all its signals
    min_effect: NonNegativeFloat = 0.3
    severe_effect: PositiveFloat = 0.05  # the mean change in risk at which any alert is severe


class Spark(Strict):
    master: str | None = None  # by default spark-submit's, or else every core of this machine
    connection: str | None = None  # an Airflow connection that names the master
    conf: dict[str, str | int | bool] = {}


class Settings(Strict):
    timezone: ZoneInfo | None = None
    source: Source = Source()
    pacs: Pacs | None = None
    receiver: Receiver = Receiver()
    outputs: Outputs = Outputs()
    variables: dict[Name, Variable] = {}  # the site's own, beside the dictionary's
    population: Population | None = None  # what it states replaces the recipe's
    store: Store = Store()
    scoring: Scoring = Scoring()
    audit: Audit = Audit()
    drift: Drift = Drift()
    spark: Spark = Spark()

    @property
    def dictionary(self) -> dict[str, Variable]:
        return {**DICTIONARY, **self.variables}

    @property
    def warehouse(self) -> Place:
        if self.source.path is None:
            raise ConfigError("No warehouse: pass --warehouse DIR, or set `path` under [source] in forewarn.toml.")
        return self.source.path

    @property
    def image_root(self) -> Place:
        if self.source.database and not (self.source.images or self.source.path):
            raise ConfigError("No images: set `images` under [source], or add a [pacs] section.")
        return self.source.images or self.warehouse

    def population_for(self, default: Population) -> Population:
        stated = self.population.model_fields_set if self.population else ()
        population = default.model_copy(update={name: getattr(self.population, name) for name in stated})
        for rule in population.rules:
            if isinstance(rule, PositiveTest):
                variable = self.dictionary.get(rule.variable)
                if variable is None or not variable.is_binary:
                    raise ConfigError(f"Rule positive_test needs a test or flag: define [variables.{rule.variable}].")
        return population

    @model_validator(mode="after")
    def _codes_lead_somewhere(self) -> Self:
        owners = [(code, name) for name, v in self.dictionary.items() for a in v.assays for code in a.codes]
        if len(dict(owners)) < len(set(owners)):
            raise ValueError("variables: one code is listed under two variables")
        for local, target in self.source.codes.items():
            if target not in self.dictionary and target not in dict(owners):
                raise ValueError(f"source.codes.{local}: {target} is neither a variable nor a code in the dictionary")
        return self


def config_path(config: Path | str | None) -> Path:
    return Path(config or os.environ.get(CONFIG_VARIABLE) or DEFAULT_FILE)


def load_settings(
    config: Path | str | None = None,
    *,
    warehouse: Path | str | None = None,
    store: Path | str | None = None,
    model: Path | str | None = None,
    timezone: str | None = None,
) -> Settings:
    """Read `config` and lay the other arguments over it. Paths in the file are relative to the file.

    The default is the file that `FOREWARN_CONFIG` names, or else `./forewarn.toml` if there is one.
    """
    path = config_path(config)
    content = read_toml(path) if config or path != DEFAULT_FILE or path.is_file() else {}
    if content:
        content = merged({"store": {"path": str(Store().path)}}, content)
    for setting in _PATH_SETTINGS:
        *sections, key = setting.split(".")
        table: Any = content
        for section in sections:
            table = table.get(section) if isinstance(table, dict) else None
        if isinstance(table, dict) and isinstance(table.get(key), str):
            table[key] = place(table[key], path.parent)

    changes: dict[str, Any] = {"timezone": timezone} if timezone else {}
    for section, key, value in (("source", "path", warehouse), ("store", "path", store), ("scoring", "model", model)):
        if value is not None:
            changes[section] = {key: place(value)}
    return validated(Settings, merged(content, changes), path if content else "Arguments")
