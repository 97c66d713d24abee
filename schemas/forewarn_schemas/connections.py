"""The settings of the systems that Forewarn talks to. They say where a secret is, and never hold one."""

import re
from ipaddress import ip_address
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, PositiveFloat, model_validator

from forewarn_schemas.documents import Strict
from forewarn_schemas.places import PlaceSetting

Title = Annotated[str, Field(pattern=r"^[ -\[\]-~]{1,16}$")]  # of a DICOM application entity (PS3.5 6.2, AE)
_SECRET_IN_URL = re.compile(r"://[^/@]*:[^/]*@|(password|pwd|token|secret)(=|%3D)", re.IGNORECASE)


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


class Service(Strict):
    url: str | None = None
    user: str | None = None
    password_env: str | None = None  # the environment variable that holds the password
    connection: str | None = None  # an Airflow connection, which gives whatever is not set here

    @model_validator(mode="after")
    def _has_an_address_and_no_secret(self) -> Self:
        if not (self.url or self.connection):
            raise ValueError("set `url`, or name an Airflow `connection`")
        if _SECRET_IN_URL.search(self.url or ""):
            raise ValueError("take the password out of `url`, and name its environment variable as `password_env`")
        return self


class Database(Service):
    in_schema: str | None = None
    parallel: int = Field(4, ge=1, le=64)  # queries at once


class Tls(Strict):
    ca: Path | None = None  # whom to trust; by default the system's authorities
    certificate: Path | None = None  # our own, with its key unless `key` is set
    key: Path | None = None


class Pacs(Service):
    token_env: str | None = None
    ae_title: Title = "FOREWARN"
    retrieve: Literal["get", "move"] = "get"
    tls: Tls = Tls()
    allow_unencrypted_login: bool = False
    timeout_seconds: PositiveFloat = 60
    attempts: int = Field(4, ge=1, le=10)
    max_requests: int = Field(4, ge=1, le=256)  # at once, over a whole job


class Receiver(Strict):
    host: str = "127.0.0.1"
    port: int = Field(11112, ge=1, le=65535)
    ae_title: Title = "FOREWARN"
    accept: tuple[Title, ...] = ()
    tls: Tls | None = None


class ScoresTable(Database):
    table: str = "forewarn_scores"


class Outputs(Strict):
    database: ScoresTable | None = None
    fhir: PlaceSetting | None = None
    allow_demo: bool = False
