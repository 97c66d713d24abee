"""Connections to SQL databases. Errors quote no row and no secret."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import sqlalchemy as sa
from tenacity import retry, retry_if_exception_type, stop_after_attempt, wait_exponential

from forewarn.logins import login
from forewarn_schemas.connections import Database
from forewarn_schemas.errors import BrokenTableError, ConfigError, UnavailableError

# Without these, libpq waits for minutes on a host that has gone.
_POSTGRES = {"connect_timeout": "20", "keepalives_idle": "30", "keepalives_interval": "10", "keepalives_count": "3"}


@cache
def _engine(url: sa.URL) -> sa.Engine:
    return sa.create_engine(url, poolclass=sa.NullPool, hide_parameters=True)


@retry(
    retry=retry_if_exception_type(sa.exc.OperationalError),
    wait=wait_exponential(0.5),
    stop=stop_after_attempt(3),
    reraise=True,
)
def _connect(database: Database) -> sa.Connection:
    found = login(database)
    try:
        url = sa.make_url(found.url).set(username=found.user, password=found.password)
        return _engine(
            url.set(query=_POSTGRES | url.query) if url.get_backend_name() == "postgresql" else url
        ).connect()
    except sa.exc.ArgumentError, ValueError:
        raise ConfigError("A database's `url` must be SQLAlchemy's, like postgresql://user@host/name.") from None
    except ImportError as error:
        raise ConfigError(f"This database needs the driver {error.name}; the `postgres` extra has psycopg.") from None


@contextmanager
def connected(database: Database, purpose: str) -> Iterator[sa.Connection]:
    """Nothing is committed unless the caller commits."""
    try:
        with _connect(database) as connection:
            yield connection
    except sa.exc.DBAPIError as error:
        said = str(error.orig).strip().partition("\n")[0][:300].rstrip(".")
        if isinstance(error, sa.exc.OperationalError | sa.exc.InterfaceError) or error.connection_invalidated:
            raise UnavailableError(f"The database failed while {purpose}: {said}.") from None
        cause = said if isinstance(error, sa.exc.ProgrammingError) else type(error.orig).__name__
        raise BrokenTableError(f"The database refused {purpose}: {cause}.") from None
