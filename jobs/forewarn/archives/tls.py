"""TLS settings that can travel to an executor."""

import ssl
import tempfile
from dataclasses import dataclass, field
from typing import Self

from forewarn_schemas.connections import Tls
from forewarn_schemas.errors import ConfigError


@dataclass(frozen=True)
class Certificates:
    trusted: str | None
    own: str | None = field(repr=False)  # our certificate and key

    @classmethod
    def read(cls, tls: Tls) -> Self:
        try:
            own = "\n".join(path.read_text() for path in (tls.certificate, tls.key) if path)
            found = cls(tls.ca.read_text() if tls.ca else None, own or None)
            found.context()
        except (OSError, ValueError) as error:
            cause = getattr(error, "filename", None) or "they must be PEM, with an unencrypted key that fits"
            raise ConfigError(f"Cannot use the files under `tls`: {cause}.") from None
        return found

    def context(self, *, server: bool = False) -> ssl.SSLContext:
        """A server that trusts an authority demands a certificate from it."""
        context = ssl.create_default_context(
            ssl.Purpose.CLIENT_AUTH if server else ssl.Purpose.SERVER_AUTH, cadata=self.trusted
        )
        if server and self.trusted:
            context.verify_mode = ssl.CERT_REQUIRED
        if self.own:
            with tempfile.NamedTemporaryFile("w") as file:  # OpenSSL takes a key from a file only
                file.write(self.own)
                file.flush()
                context.load_cert_chain(file.name, password="")
        return context
