"""Addresses and secrets, from the settings, the environment and Airflow's connections."""

import os
from dataclasses import dataclass, field
from functools import cache
from typing import Any
from urllib.parse import urlencode

from forewarn_schemas.connections import Service
from forewarn_schemas.errors import ConfigError

_SCHEMES = {"postgres": "postgresql", "mssql": "mssql+pymssql", "oracle": "oracle+oracledb"}


@dataclass(frozen=True)
class Login:
    url: str
    user: str | None
    password: str | None = field(repr=False)


def secret(variable: str | None) -> str | None:
    if variable and not os.environ.get(variable):
        # Its name is not repeated, in case the secret itself was typed there.
        raise ConfigError("An environment variable that `password_env` or `token_env` names is not set.")
    return os.environ[variable] if variable else None


@cache
def _connection(name: str) -> Any:
    try:
        from airflow.sdk import Connection
    except ImportError:
        raise ConfigError(f"Connection {name} is Airflow's, and Airflow is not installed here.") from None
    try:
        return Connection.get(name)
    except Exception:  # its kind differs inside and outside a task
        raise ConfigError(f"Airflow has no connection {name}: add it, or set AIRFLOW_CONN_{name.upper()}.") from None


def _address(found: Any) -> str:
    scheme = "" if "://" in (found.host or "") else f"{_SCHEMES.get(found.conn_type, found.conn_type)}://"
    return f"{scheme}{found.host or ''}{f':{found.port}' if found.port else ''}"


def login(service: Service) -> Login:
    url, user, password = service.url, service.user, secret(service.password_env)
    if service.connection:
        found = _connection(service.connection)
        options = urlencode({key: value for key, value in found.extra_dejson.items() if key.startswith("ssl")})
        url = url or f"{_address(found)}/{found.schema or ''}?{options}".rstrip("/?")
        user, password = user or found.login, password or found.password
    return Login(str(url), user, password)


def spark_master(connection: str) -> str:
    found = _connection(connection)
    return str(found.host) if str(found.host).startswith(("yarn", "local")) else _address(found)
