"""`forewarn init`."""

import json
import os
import tomllib
from dataclasses import dataclass
from pathlib import Path

from forewarn.clock import Clock, now
from forewarn_schemas.config import DEFAULT_FILE, Settings
from forewarn_schemas.documents import validated
from forewarn_schemas.errors import ConfigError
from forewarn_schemas.places import is_remote


@dataclass(frozen=True)
class Choice:
    meaning: str
    rules: str


_ADULT = '{ rule = "minimum_age" }'
POPULATIONS = {
    "covid": Choice(
        "Patients with a positive SARS-CoV-2 test, as in the paper. They may be few.", '{ rule = "positive_test" }'
    ),
    "emergency": Choice(
        "Adults imaged in the emergency department.", f'{_ADULT}, {{ rule = "setting", settings = ["ed"] }}'
    ),
    "adults": Choice("Adults imaged in any setting.", _ADULT),
    "everyone": Choice("Everyone with a chest X-ray, children included.", ""),
}


def init(
    config: Path | str = DEFAULT_FILE,
    *,
    warehouse: str,
    timezone: str,
    population: str,
    images: str | None = None,
    format: str = "tables",
    clock: Clock = now,
) -> Path:
    """Write a new settings file. `warehouse` is a folder or a database URL, and `images` a folder or a PACS's URL."""
    from jinja2 import Environment

    path = Path(config).absolute()
    if path.exists():
        raise ConfigError(f"{config} already exists: edit it, or choose another --config.")
    if population not in POPULATIONS:
        raise ConfigError(f"The population must be one of {', '.join(POPULATIONS)}.")

    def is_service(where: str | None) -> bool:
        return "://" in (where or "") and not is_remote(where)

    def from_file(where: str | None) -> str | None:
        relative = where and "://" not in where and not Path(where).expanduser().is_absolute()
        return os.path.relpath(str(where), path.parent) if relative else where

    templates = Environment(trim_blocks=True, keep_trailing_newline=True)
    templates.filters["toml"] = lambda text: json.dumps(text, ensure_ascii=False)
    text = templates.from_string(Path(__file__).with_name("forewarn.toml.j2").read_text()).render(
        warehouse=from_file(str(warehouse)),
        images=from_file(images),
        database=is_service(str(warehouse)),
        pacs=is_service(images),
        timezone=timezone,
        format=format,
        population=POPULATIONS[population],
        today=clock().date(),
    )
    validated(Settings, tomllib.loads(text), "Your answers")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")
    return path
