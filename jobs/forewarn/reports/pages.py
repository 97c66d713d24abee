"""Filling templates, and writing reports."""

from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from pydantic import BaseModel

from forewarn.files import replacing
from forewarn.reports.words import percent, title
from forewarn_schemas.places import Place, place

_TEMPLATES = Environment(
    loader=PackageLoader("forewarn.reports"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters |= {
    "n": "{:,}".format,
    "f": lambda value, spec: "n/a" if value is None else format(value, spec),
    "p": lambda p: "n/a" if p is None else "<0.001" if p < 0.001 else f"{p:.3f}",
    "percent": percent,
    "name": title,
}


def render(template: str, **content: Any) -> str:
    return _TEMPLATES.get_template(template).render(content)


def write_text(path: Place, text: str) -> Place:
    with replacing(path) as draft:
        draft.write_text(text, encoding="utf-8")
    return path.absolute()


def publish(where: Place | str, name: str, page: str, figures: BaseModel) -> Place:
    """`where` is an .html file, a .json file, or a folder that gets both under `name`."""
    path = place(where)
    contents = {".json": figures.model_dump_json(exclude={"report"}), ".html": page}
    if path.suffix.lower() in contents:
        return write_text(path, contents[path.suffix.lower()])
    return [write_text(path / f"{name}{suffix}", text) for suffix, text in contents.items()][-1]
