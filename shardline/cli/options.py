"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

Directory = Annotated[Path, typer.Option("--dir", help="The local runtime's folder.")]
Config = Annotated[
    Path | None,
    typer.Option("--config", envvar="SHARDLINE_CONFIG", help="A TOML file of settings."),
]
# Unlike `Directory`, it has no default: giving it overrides the settings.
Folder = Annotated[
    Path | None,
    typer.Option("--dir", help="A local runtime's folder. It wins over the database setting."),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
ApplicationId = Annotated[str, typer.Argument(metavar="APP_ID", help="The application's id.")]

INTENTS_HELP = "Names such as message_content, or all, or none."
