"""QIDO-RS and WADO-RS (PS3.18 10.6 and 10.4). Bytes are kept as they come, and no address reaches a log."""

import json
import logging
from collections.abc import Sequence
from dataclasses import dataclass, field
from email.message import Message
from functools import cache
from typing import Any
from urllib.parse import urlencode

import urllib3
from pydicom import Dataset
from pydicom.datadict import tag_for_keyword

from forewarn.archives.pacs import MODALITIES, UID, Keys, Level
from forewarn.archives.tls import Certificates
from forewarn_models.radiograph.dicom import hushed
from forewarn_models.radiograph.raster import MAX_FILE_BYTES, RefusedImageError
from forewarn_schemas.errors import UnavailableError
from forewarn_schemas.statuses import Reason

PAGE = 200
_JSON = "application/dicom+json"
_AS_STORED = 'multipart/related; type="application/dicom"; transfer-syntax=*'
_ADVICE = {401: "check the login", 403: "check what the login may read", 404: "check `url`"}


@cache
def _pool(certificates: Certificates) -> urllib3.PoolManager:
    logging.getLogger("urllib3").setLevel(logging.ERROR)
    return urllib3.PoolManager(ssl_context=certificates.context(), retries=False, maxsize=8)


@dataclass(frozen=True)
class DicomWeb:
    url: str
    headers: dict[str, str] = field(repr=False)
    certificates: Certificates
    timeout: float

    def _get(self, path: str, accept: str, query: Sequence[tuple[str, str]] = ()) -> tuple[bytes, Any]:
        """Empty, if there is no such thing. A redirection is not followed, since it would carry the login with it."""
        try:
            response = _pool(self.certificates).request(
                "GET",
                f"{self.url.rstrip('/')}/{path}?{urlencode(query, safe=',')}",  # Orthanc splits lists before it decodes
                headers={**self.headers, "Accept": accept},
                timeout=self.timeout,
                redirect=False,
                preload_content=False,
            )
            content = response.read(MAX_FILE_BYTES + 1)
            if len(content) > MAX_FILE_BYTES:
                response.close()
                raise RefusedImageError(Reason.TOO_LARGE, f"the series is over {MAX_FILE_BYTES >> 20} MiB")
            response.read(1)  # which notices an answer that is shorter than it said
            response.release_conn()
        except urllib3.exceptions.HTTPError as error:
            cause = f"TLS failed: {error}" if isinstance(error, urllib3.exceptions.SSLError) else type(error).__name__
            raise UnavailableError(f"The PACS at {self.url} did not answer ({cause}).") from None
        if response.status == 204 or (response.status in (404, 410) and path != "studies"):
            return b"", response.headers
        if response.status != 200:  # 206 too, which is a part of what was asked for
            advice = _ADVICE.get(response.status, "try again later")
            raise UnavailableError(f"The PACS at {self.url} answered with status {response.status}: {advice}.")
        return content, response.headers

    def _page(self, path: str, query: Sequence[tuple[str, str]]) -> list[dict[str, Any]]:
        try:
            return [dict(entry) for entry in json.loads(self._get(path, _JSON, query)[0] or "[]")]
        except ValueError, TypeError:
            raise UnavailableError(f"The answer from {self.url} is not DICOM JSON: check `url`.") from None

    def ping(self) -> None:
        self._page("studies", [("StudyInstanceUID", "1.2.3"), ("limit", "1")])

    def find(self, level: Level, keys: Keys, wanted: Sequence[str]) -> list[Dataset]:
        """A server may cap its pages below ours and not say so, so only a page with nothing new ends the search."""
        if kinds := keys.get(MODALITIES):  # Orthanc 1.10 loses every page but the first when it filters by this
            every = self.find(level, {key: v for key, v in keys.items() if key != MODALITIES}, [*wanted, MODALITIES])
            return [s for s in every if not s.get(MODALITIES) or any(kind in s.get(MODALITIES, "") for kind in kinds)]
        path, query = "studies", [(key, v if isinstance(v, str) else ",".join(v)) for key, v in keys.items()]
        if level != "STUDY":
            if not all(UID.fullmatch(uid) for _, uid in query):
                return []
            path, query = f"studies/{keys['StudyInstanceUID']}/series", []
            path += f"/{keys['SeriesInstanceUID']}/instances" if level == "IMAGE" else ""
        tags = [f"{tag_for_keyword(keyword):08X}" for keyword in wanted]
        query += [("includefield", ",".join(tags)), ("limit", str(PAGE))]
        found: dict[str, dict[str, Any]] = {}
        offset = 0
        while page := self._page(path, [*query, ("offset", str(offset))]):
            own = ({tag: entry[tag] for tag in tags if tag in entry} for entry in page)
            before, offset = len(found), offset + len(page)
            found |= {json.dumps(entry): entry for entry in own}
            if len(found) == before:
                if len(page) >= PAGE:
                    raise UnavailableError(f"The PACS at {self.url} ignores `offset`, so its answer is incomplete.")
                break
        with hushed():
            return [Dataset.from_json(entry) for entry in found.values()]

    def retrieve(self, study: str, series: str) -> list[bytes]:
        content, headers = (
            self._get(f"studies/{study}/series/{series}", _AS_STORED) if UID.fullmatch(series) else (b"", {})
        )
        if not content:
            return []
        (kind := Message())["Content-Type"] = headers.get("Content-Type", "")
        _, *parts = (b"\r\n" + content).split(f"\r\n--{kind.get_boundary()}".encode())
        if not parts or not parts[-1].startswith(b"--"):
            raise UnavailableError(f"The answer from {self.url} is not a whole multipart message.")
        return [part.partition(b"\r\n\r\n")[2] for part in parts[:-1]]
