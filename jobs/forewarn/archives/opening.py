"""The archive that the settings describe."""

from urllib.parse import unquote, urlsplit

from forewarn.archives.folder import Folder
from forewarn.archives.pacs import Link, Pacs
from forewarn.archives.studies import Archive
from forewarn.archives.tls import Certificates
from forewarn.logins import login, secret
from forewarn_schemas import connections
from forewarn_schemas.config import Settings
from forewarn_schemas.errors import ConfigError

_DIMSE_PORTS = {"dicom": 104, "dicoms": 2762}


def open_pacs(settings: Settings, pacs: connections.Pacs) -> Pacs:
    found, token, certificates = login(pacs), secret(pacs.token_env), Certificates.read(pacs.tls)
    address = urlsplit(found.url)
    encrypted, host = address.scheme in ("https", "dicoms"), address.hostname or ""
    if (found.password or token) and not (encrypted or connections.is_loopback(host) or pacs.allow_unencrypted_login):
        raise ConfigError(
            "The PACS login would travel unencrypted: use https or dicoms, or set `allow_unencrypted_login`."
        )
    link: Link
    if address.scheme in ("http", "https") and host:
        import urllib3

        from forewarn.archives.dicomweb import DicomWeb

        headers = urllib3.make_headers(basic_auth=found.user and f"{found.user}:{found.password or ''}")
        link = DicomWeb(
            found.url, {"authorization": f"Bearer {token}"} if token else headers, certificates, pacs.timeout_seconds
        )
    elif address.scheme in _DIMSE_PORTS and host and 0 < len(called := unquote(address.path.strip("/"))) <= 16:
        try:
            from forewarn.archives.dimse import Dimse
        except ImportError:
            raise ConfigError("DIMSE needs Forewarn's `dimse` extra.") from None
        move_to = (settings.receiver.ae_title, Folder(settings.image_root)) if pacs.retrieve == "move" else None
        port, tls = address.port or _DIMSE_PORTS[address.scheme], certificates if encrypted else None
        link = Dimse(host, port, called, pacs.ae_title, found, tls, pacs.timeout_seconds, move_to)
    else:
        raise ConfigError("`url` under [pacs] must be like https://host/dicom-web, or dicom://host:104/AE_TITLE.")
    return Pacs(link, pacs.attempts, pacs.max_requests)


def open_archive(settings: Settings) -> Archive:
    return open_pacs(settings, settings.pacs) if settings.pacs else Folder(settings.image_root)
