"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from forewarn_schemas.statuses import Mode

Config = Annotated[Path | None, Option(help="Settings file.  [default: $FOREWARN_CONFIG or ./forewarn.toml]")]
Warehouse = Annotated[str | None, Option(metavar="DIR", help="Folder of CSV or Parquet tables.")]
Store = Annotated[str | None, Option(metavar="DIR", help="Folder of the ledger.")]
Model = Annotated[str | None, Option(metavar="BUNDLE", help="Folder of a trained model.")]
Zone = Annotated[str | None, Option(metavar="ZONE", help="Zone of times with no offset, such as Europe/Berlin.")]
AsOf = Annotated[str | None, Option(metavar="TIME", help="Use only what was known then.  [default: now]")]
Recipe = Annotated[
    str,
    Option(
        metavar="NAME_OR_FILE",
        help="A TOML file, or gmic-ensemble, severity-densenet, survival-forest, augmented-index, "
        "mixed-network, paper, densenet, clinical, table or demo.",
    ),
]
Images = Annotated[list[Path], Argument(metavar="IMAGE...", help="DICOM, PNG or JPEG files, or folders of them.")]
Version = Annotated[str | None, Option(help="A version, or its start.  [default: the serving model]")]
OnlyMode = Annotated[Mode | None, Option(help="Only live or only backfilled rows.")]
Seed = Annotated[int, Option(help="Seed of the synthetic hospital.")]
Json = Annotated[bool, Option("--json", help="Print one JSON document and nothing else.")]
