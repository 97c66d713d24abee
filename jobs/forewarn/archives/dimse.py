"""C-FIND, C-GET and C-MOVE in the Study Root model (PS3.4 C.6.2)."""

import logging
import socket
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from pydicom import Dataset, uid
from pynetdicom import AE, _config, build_context, build_role, evt
from pynetdicom.association import Association
from pynetdicom.pdu_primitives import UserIdentityNegotiation

from forewarn.archives.folder import Folder
from forewarn.archives.pacs import MODALITIES, Keys, Level
from forewarn.archives.tls import Certificates
from forewarn.logins import Login
from forewarn_models.radiograph.codecs import SYNTAXES
from forewarn_models.radiograph.dicom import hushed
from forewarn_models.radiograph.raster import MAX_FILE_BYTES, RefusedImageError
from forewarn_schemas.errors import UnavailableError
from forewarn_schemas.statuses import Reason

# pynetdicom logs every identifier that it sends or receives.
_config.LOG_HANDLER_LEVEL = "none"
_config.LOG_REQUEST_IDENTIFIERS = _config.LOG_RESPONSE_IDENTIFIERS = False
logging.getLogger("pynetdicom").setLevel(logging.CRITICAL + 1)

STORAGE = (
    uid.ComputedRadiographyImageStorage,
    uid.DigitalXRayImageStorageForPresentation,
    uid.DigitalXRayImageStorageForProcessing,
    uid.SecondaryCaptureImageStorage,
)
VERIFICATION = uid.UID("1.2.840.10008.1.1")
_FIND, _MOVE, _GET = (uid.UID(f"1.2.840.10008.5.1.4.1.2.2.{number}") for number in (1, 2, 3))
_PENDING = (0xFF00, 0xFF01)


def no_delay(event: evt.Event) -> None:
    """Small messages otherwise wait 40 ms each for an acknowledgement."""
    event.assoc.dul.socket.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # type: ignore[union-attr]


def _identifier(level: Level, keys: Keys, wanted: Sequence[str] = ()) -> Dataset:
    identifier = Dataset()
    identifier.QueryRetrieveLevel = level
    if not all(str(value).isascii() for value in keys.values()):
        identifier.SpecificCharacterSet = "ISO_IR 192"
    for keyword, value in (dict.fromkeys(wanted) | dict(keys)).items():
        setattr(identifier, keyword, value)
    return identifier


@dataclass(frozen=True)
class Dimse:
    host: str
    port: int
    called: str
    calling: str
    login: Login = field(repr=False)
    certificates: Certificates | None
    timeout: float
    move_to: tuple[str, Folder] | None  # the receiver's title, and the folder that it writes to

    def _failure(self, what: str) -> UnavailableError:
        return UnavailableError(f"The PACS {self.called} at {self.host}:{self.port} {what}.")

    @contextmanager
    def _associated(self, service: uid.UID, store: Any = None) -> Iterator[Association]:
        entity = AE(self.calling)
        entity.acse_timeout = entity.connection_timeout = entity.dimse_timeout = entity.network_timeout = self.timeout
        contexts, handlers = [build_context(service)], list[Any]([(evt.EVT_CONN_OPEN, no_delay)])
        extended: list[Any] = []
        if store:  # A context for each syntax lets the PACS send what it holds.
            contexts += [build_context(kind, syntax) for kind in STORAGE for syntax in SYNTAXES]
            extended += [build_role(kind, scp_role=True) for kind in STORAGE]
            handlers.append((evt.EVT_C_STORE, store))
        if self.login.user:
            extended.append(identity := UserIdentityNegotiation())
            identity.user_identity_type, identity.primary_field = (
                1 + bool(self.login.password),
                self.login.user.encode(),
            )
            if self.login.password:
                identity.secondary_field = self.login.password.encode()
        tls = (self.certificates.context(), self.host) if self.certificates else None
        try:
            association = entity.associate(
                self.host, self.port, contexts, self.called, 0, extended, tls_args=tls, evt_handlers=handlers
            )
        except OSError:
            raise self._failure("cannot be found") from None
        if service in [context.abstract_syntax for context in association.rejected_contexts]:
            association.release()
            raise self._failure(f"does not offer {service.name}")
        if not association.is_established:
            raise self._failure(
                f"refused {self.calling}" if association.is_rejected else "did not answer, or TLS failed"
            )
        try:
            with hushed():
                yield association
        except RuntimeError:  # pynetdicom's word for an association that has ended
            raise self._failure("broke off") from None
        finally:
            association.release()

    def _finish(self, status: Dataset) -> None:
        if (code := status.get("Status")) != 0:
            raise self._failure("broke off, or timed out" if code is None else f"answered with status {code:04X}")

    def ping(self) -> None:
        self.find("STUDY", {"StudyInstanceUID": "1.2.3"}, [])

    def find(self, level: Level, keys: Keys, wanted: Sequence[str]) -> list[Dataset]:
        if isinstance(kinds := keys.get(MODALITIES), list):  # only UIDs may be listed (PS3.4 C.2.2.2.2)
            return [found for kind in kinds for found in self.find(level, {**keys, MODALITIES: kind}, wanted)]
        with self._associated(_FIND) as association:
            answers = list(association.send_c_find(_identifier(level, keys, wanted), _FIND))
        self._finish(answers[-1][0])
        return [found for status, found in answers if found is not None and status.Status in _PENDING]

    def retrieve(self, study: str, series: str) -> list[bytes]:
        identifier = _identifier("SERIES", {"StudyInstanceUID": study, "SeriesInstanceUID": series})
        if self.move_to:
            title, folder = self.move_to
            with self._associated(_MOVE) as association:
                self._finish(list(association.send_c_move(identifier, title, _MOVE))[-1][0])
            if not (moved := [file.content for file in folder.files(f"{study}/{series}") if not file.refusal]):
                raise self._failure(f"sent images to {title}, but they are not in {folder.root}")
            return moved
        contents: list[bytes] = []

        def store(event: evt.Event) -> int:
            if sum(map(len, contents)) <= MAX_FILE_BYTES:
                contents.append(event.encoded_dataset())
            return 0

        with self._associated(_GET, store) as association:
            self._finish(list(association.send_c_get(identifier, _GET))[-1][0])
        if sum(map(len, contents)) > MAX_FILE_BYTES:
            raise RefusedImageError(Reason.TOO_LARGE, f"the series is over {MAX_FILE_BYTES >> 20} MiB")
        return contents
