"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

Directory = Annotated[Path, typer.Option("--dir", help="The local runtime's folder.")]
Config = Annotated[
    Path | None,
    typer.Option("--config", envvar="SHARDLINE_CONFIG", help="A TOML file of settings."),
]
