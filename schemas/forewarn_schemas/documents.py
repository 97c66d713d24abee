"""Reading TOML into validated, frozen models."""

import tomllib
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError

from forewarn_schemas.errors import ConfigError


class Strict(BaseModel):
    """A misspelt key is an error, since it would otherwise leave a default silently in force."""

    model_config = ConfigDict(frozen=True, extra="forbid", ser_json_inf_nan="strings")


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}.") from None
    except ValueError as error:
        raise ConfigError(f"{path} is not valid UTF-8 TOML: {error}.") from None


def validated[Document: BaseModel](model: type[Document], content: dict[str, Any], origin: object) -> Document:
    try:
        return model.model_validate(content)
    except ValidationError as error:
        faults = []
        for fault in error.errors():
            message = "no such setting; check its spelling" if fault["type"] == "extra_forbidden" else fault["msg"]
            faults.append(f"{'.'.join(map(str, fault['loc']))}: {message.removeprefix('Value error, ')}".lstrip(": "))
        raise ConfigError(f"{origin}: {'; '.join(faults)}") from None


def merged(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """`base` with `changes` laid over it, table by table."""
    result = dict(base)
    for key, value in changes.items():
        both_tables = isinstance(value, dict) and isinstance(base.get(key), dict)
        result[key] = merged(base[key], value) if both_tables else value
    return result
