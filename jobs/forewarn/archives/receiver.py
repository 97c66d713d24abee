"""`forewarn receive`: a C-STORE receiver that fills the image root."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from io import BytesIO
from pathlib import Path

import pydicom
from pynetdicom import AE, evt

from forewarn.archives.dimse import STORAGE, VERIFICATION, no_delay
from forewarn.archives.discovery import RECEIVED_MARKER
from forewarn.archives.pacs import UID
from forewarn.archives.tls import Certificates
from forewarn.files import private_folder, replacing
from forewarn_models.radiograph.codecs import SYNTAXES
from forewarn_models.radiograph.dicom import hushed
from forewarn_models.radiograph.raster import MAX_FILE_BYTES
from forewarn_schemas.config import Settings
from forewarn_schemas.errors import ConfigError
from forewarn_schemas.places import flush

_STORED, _OUT_OF_RESOURCES, _NOT_UNDERSTOOD = 0x0000, 0xA700, 0xC000  # PS3.4 B.2.3
_LEVELS = ("StudyInstanceUID", "SeriesInstanceUID", "SOPInstanceUID")


def _store(root: Path, content: bytes, report: Callable[[str], object]) -> int:
    """A file that is sent again takes the place of the first, and keeps its time of arrival."""
    names = []
    with suppress(Exception):  # parsers raise many kinds, and their messages can quote a patient's details
        header = pydicom.dcmread(BytesIO(content), stop_before_pixels=True)
        names = [str(header.get(keyword)) for keyword in _LEVELS]
    if not names or not all(map(UID.fullmatch, names)) or len(content) > MAX_FILE_BYTES:
        report(f"Refused an image: it is unreadable, lacks a valid UID, or is over {MAX_FILE_BYTES >> 20} MiB.")
        return _NOT_UNDERSTOOD
    path = root / names[0] / names[1] / f"{names[2]}.dcm"
    try:
        with replacing(path) as draft:
            draft.write_bytes(content)
            with suppress(FileNotFoundError):
                os.utime(draft, ns=(path.stat().st_mtime_ns,) * 2)
        for folder in (root / names[0], root):
            flush(folder)
    except OSError as error:
        report(f"Refused an image, which the sender should try again: {error.strerror}.")
        return _OUT_OF_RESOURCES
    report("Stored an image.")
    return _STORED


@contextmanager
def receiving(settings: Settings, report: Callable[[str], object] = print) -> Iterator[None]:
    """Listen for as long as the block lasts."""
    rules, root = settings.receiver, settings.source.images
    if not rules.accept:
        raise ConfigError('Name who may send: pass --accept TITLE, or set `accept = ["PACS"]` under [receiver].')
    if not isinstance(root, Path):
        raise ConfigError("The receiver needs a folder on this machine: set `images` under [source].")
    if rules.tls and not rules.tls.certificate:
        raise ConfigError("`tls` under [receiver] needs a `certificate`.")
    if not (root / RECEIVED_MARKER).exists():
        if root.is_dir() and any(root.iterdir()):
            raise ConfigError(f"{root} holds files whose times of arrival are unknown: give the receiver a new folder.")
        (private_folder(root) / RECEIVED_MARKER).touch(0o640)
    entity = AE(rules.ae_title)
    entity.require_calling_aet, entity.require_called_aet, entity.maximum_pdu_size = list(rules.accept), True, 1 << 20
    entity.add_supported_context(VERIFICATION)
    for kind in STORAGE:
        entity.add_supported_context(kind, list(SYNTAXES))
    handlers = [
        (evt.EVT_C_STORE, lambda event: _store(root, event.encoded_dataset(), report)),
        (evt.EVT_CONN_OPEN, no_delay),
        (
            evt.EVT_REJECTED,
            lambda _: report("Refused a sender: it is not listed, called another title, or is one too many."),
        ),
    ]
    context = Certificates.read(rules.tls).context(server=True) if rules.tls else None
    with hushed():
        try:
            entity.start_server((rules.host, rules.port), block=False, ssl_context=context, evt_handlers=handlers)  # type: ignore[arg-type]
        except OSError as error:
            raise ConfigError(f"Cannot listen on {rules.host}:{rules.port}: {error.strerror}.") from None
        try:
            report(f"{rules.ae_title} is listening on {rules.host}:{rules.port}, and storing into {root}.")
            yield
        finally:
            entity.shutdown()
