"""The command line. Each command is a thin call of a public function, and loads its libraries only when run."""

import gc
import sys

from forewarn import garbage
from forewarn.cli import modelling, oversight, site, upkeep
from forewarn.cli.commands import app
from forewarn_schemas.errors import ForewarnError

app.add_typer(site.app)
app.add_typer(modelling.app)
app.add_typer(oversight.app)
app.add_typer(upkeep.app)


def main() -> None:
    gc.set_threshold(garbage.THRESHOLD)
    try:
        app()
    except ForewarnError as error:
        sys.exit(f"Error: {error}")
    except OSError as error:
        sys.exit(f"Error: {error.strerror or error}{f': {error.filename}' if error.filename else ''}.")
