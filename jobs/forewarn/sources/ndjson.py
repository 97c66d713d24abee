"""The files of a FHIR bulk export, or of several exports one after another."""

import gzip
import zlib
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing
from typing import Any

from pydantic_core import from_json

from forewarn_schemas.errors import BrokenTableError
from forewarn_schemas.places import Place, files_in, kind_of, reaching

Resource = dict[str, Any]


def _lines(path: Place) -> Iterator[Resource]:
    number = 0
    with reaching(path), path.open("rb") as file:
        try:
            for number, line in enumerate(gzip.GzipFile(fileobj=file) if path.suffix.lower() == ".gz" else file, 1):  # noqa: B007
                if text := line.removeprefix(b"\xef\xbb\xbf").strip():
                    resource = from_json(text)
                    yield resource | {"resourceType": resource["resourceType"]}
        except ValueError, KeyError, TypeError, EOFError, zlib.error, gzip.BadGzipFile:
            raise BrokenTableError(f"{path.name} is cut short or not FHIR NDJSON, at line {number:,}.") from None


class Export:
    """Each file holds one type of resource, as the Bulk Data specification requires."""

    def __init__(self, folder: Place) -> None:
        if kind_of(folder) != "folder":
            raise BrokenTableError(f"The warehouse {folder} is not a folder.")
        self.files: dict[str, list[Place]] = defaultdict(list)
        with reaching(folder):
            paths = [path for path in files_in(folder) if path.name.lower().endswith((".ndjson", ".ndjson.gz"))]
        for path in paths:
            with closing(_lines(path)) as lines:  # type: ignore[type-var]
                if first := next(lines, None):
                    self.files[first["resourceType"]].append(path)
        if not self.files.get("Patient"):
            raise BrokenTableError(f"{folder} has no .ndjson file of Patient resources.")
        for outcome in self.resources("OperationOutcome"):
            if any(issue.get("severity") in ("error", "fatal") for issue in outcome.get("issue", ())):
                raise BrokenTableError(
                    f"The export in {folder} reports errors, so it may be incomplete: "
                    f"export again, or remove {self.files['OperationOutcome'][0].name} once you have read it."
                )

    def resources(self, kind: str) -> Iterator[Resource]:
        for path in self.files.get(kind, ()):
            for resource in _lines(path):
                if resource["resourceType"] != kind:
                    raise BrokenTableError(f"{path.name} holds several types of resource: give each its own file.")
                yield resource

    def deletions(self, kind: str) -> Iterator[tuple[str, str | None]]:
        """The id of each deleted resource, and when it went, if that is stated."""
        for bundle in self.resources("Bundle"):
            for request in (entry.get("request", {}) for entry in bundle.get("entry", ())):
                if request.get("method") == "DELETE" and request.get("url", "").startswith(f"{kind}/"):
                    yield (
                        request["url"].split("/")[1],
                        bundle.get("meta", {}).get("lastUpdated", bundle.get("timestamp")),
                    )
