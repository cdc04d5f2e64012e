"""`shardline app`: applications, their tokens and their installations."""

from __future__ import annotations

import contextlib
import difflib
import getpass
import json
import os
import re
import time
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer

from shardline.cli.options import Config
from shardline.schemas import flags
from shardline.schemas.faults import ShardlineError
from shardline.schemas.flags import Intent, Permission
from shardline.schemas.ids import parse_id

if TYPE_CHECKING:
    from shardline.registry.applications import Application
    from shardline.registry.settings import RegistrySettings
    from shardline.registry.store import Installation, Registry

T = TypeVar("T")

app = typer.Typer(help="Create applications, and install them in servers.", no_args_is_help=True)

# Unlike the shared option, it has no default: giving it overrides the settings.
Folder = Annotated[
    Path | None,
    typer.Option("--dir", help="A local runtime's folder. It wins over the database setting."),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
ApplicationId = Annotated[str, typer.Argument(metavar="APP_ID", help="The application's id.")]
ServerId = Annotated[
    str | None,
    typer.Argument(metavar="[SERVER_ID]", help="By default, the local runtime's demo server."),
]
Wait = Annotated[float, typer.Option(min=0, help="Seconds to wait for the acknowledgement.")]

_INTENTS_HELP = "Names such as message_content, or all, or none."
_POLL_SECONDS = 0.05


@app.command()
def create(
    name: Annotated[str, typer.Argument(help="The name of the application and its bot.")],
    intents: Annotated[
        list[str] | None, typer.Option(help=f"Privileged intents to approve. {_INTENTS_HELP}")
    ] = None,
    as_json: AsJson = False,
    folder: Folder = None,
    config: Config = None,
) -> None:
    """Create an application, and print its token, once."""
    approved = _bits(Intent, intents or [])
    made, token = _Target(folder, config).run(
        lambda registry: registry.create_application(
            name, actor=_actor(), approved_intents=approved
        )
    )
    _print(_application(made) | {"token": token}, as_json)


@app.command("list")
def list_applications(
    as_json: AsJson = False, folder: Folder = None, config: Config = None
) -> None:
    """List the applications."""
    found = _Target(folder, config).run(lambda registry: registry.applications())
    _print_all([_application(each) for each in found], as_json, "no applications")


@app.command("intents")
def approve_intents(
    application: ApplicationId,
    intents: Annotated[list[str], typer.Argument(metavar="INTENT...", help=_INTENTS_HELP)],
    as_json: AsJson = False,
    folder: Folder = None,
    config: Config = None,
) -> None:
    """Set the approved privileged intents. Those left out are withdrawn."""
    bot, approved = _id("APP_ID", application), _bits(Intent, intents)
    changed = _Target(folder, config).run(
        lambda registry: registry.approve_intents(bot, approved, actor=_actor())
    )
    _print(_application(changed), as_json)


@app.command()
def reset_token(
    application: ApplicationId,
    as_json: AsJson = False,
    folder: Folder = None,
    config: Config = None,
) -> None:
    """Replace an application's token, and print the new one, once."""
    bot = _id("APP_ID", application)
    token = _Target(folder, config).run(lambda registry: registry.reset_token(bot, actor=_actor()))
    _print({"id": str(bot), "token": token}, as_json)


@app.command()
def suspend(
    application: ApplicationId,
    reason: Annotated[str, typer.Option(help="Why, for the audit log.")] = "",
    as_json: AsJson = False,
    folder: Folder = None,
    config: Config = None,
) -> None:
    """End an application's sessions, and refuse its token until it is reinstated."""
    bot, target = _id("APP_ID", application), _Target(folder, config)
    changed = target.run(lambda registry: registry.suspend(bot, actor=_actor(), reason=reason))
    _print(_application(changed), as_json)


@app.command()
def reinstate(
    application: ApplicationId,
    as_json: AsJson = False,
    folder: Folder = None,
    config: Config = None,
) -> None:
    """Lift an application's suspension."""
    bot, target = _id("APP_ID", application), _Target(folder, config)
    changed = target.run(lambda registry: registry.reinstate(bot, actor=_actor()))
    _print(_application(changed), as_json)


@app.command("spread")
def set_spread(
    application: ApplicationId,
    spread: Annotated[
        int, typer.Argument(metavar="N", help="The bot's shard count must be a multiple of it.")
    ],
    as_json: AsJson = False,
    folder: Folder = None,
    config: Config = None,
) -> None:
    """Spread a large bot's events over N lanes. Its open sessions go on as they are."""
    bot, target = _id("APP_ID", application), _Target(folder, config)
    changed = target.run(lambda registry: registry.set_spread(bot, spread, actor=_actor()))
    _print(_application(changed), as_json)


@app.command()
def installations(
    application: Annotated[
        str | None, typer.Argument(metavar="[APP_ID]", help="Only this application's.")
    ] = None,
    server: Annotated[str | None, typer.Option(help="Only this server's.")] = None,
    as_json: AsJson = False,
    folder: Folder = None,
    config: Config = None,
) -> None:
    """List the installations, ended ones included."""
    bot = None if application is None else _id("APP_ID", application)
    place = None if server is None else _id("--server", server)
    found = _Target(folder, config).run(lambda registry: registry.installations(bot, place))
    _print_all([_installation(each) for each in found], as_json, "no installations")


@app.command()
def install(
    application: ApplicationId,
    server: ServerId = None,
    permissions: Annotated[
        list[str] | None,
        typer.Option(
            help="Names such as view_channel,send_messages, or bits. By default, `text`: "
            "what an ordinary member may do in a text channel."
        ),
    ] = None,
    wait: Wait = 10,
    as_json: AsJson = False,
    folder: Folder = None,
    config: Config = None,
) -> None:
    """Install an application in a server, or change its permissions there."""
    bot, granted = _id("APP_ID", application), _bits(Permission, permissions or ["text"])
    target = _Target(folder, config)
    place = target.server(server)
    result = target.change(lambda r: r.install(bot, place, granted, actor=_actor()), wait)
    _report(result, as_json, result.status == "active" and not result.detail)


@app.command()
def revoke(
    application: ApplicationId,
    server: ServerId = None,
    wait: Wait = 10,
    as_json: AsJson = False,
    folder: Folder = None,
    config: Config = None,
) -> None:
    """End an application's installation in a server."""
    bot, target = _id("APP_ID", application), _Target(folder, config)
    place = target.server(server)
    result = target.change(lambda registry: registry.revoke(bot, place, actor=_actor()), wait)
    _report(result, as_json, result.status in ("revoked", "failed"))


class _Target:
    """The registry that the options point at."""

    def __init__(self, folder: Path | None, config: Path | None) -> None:
        from pydantic import BaseModel

        from shardline.registry.settings import RegistrySettings
        from shardline.runtime.manifest import DEFAULT_DIRECTORY, read_manifest
        from shardline.runtime.settings import load_settings

        class Named(BaseModel):
            database: object = None

        self._demo_server: str | None = None
        overrides = {}
        if folder is not None or load_settings(Named, config).database is None:
            manifest = read_manifest(folder or DEFAULT_DIRECTORY)
            overrides, self._demo_server = {"database": manifest.database}, manifest.server_id
        self._settings: RegistrySettings = load_settings(
            RegistrySettings, config, overrides=overrides
        )

    def server(self, written: str | None) -> int:
        written = self._demo_server if written is None else written
        if written is None:
            raise ShardlineError("give a SERVER_ID: only a local runtime has a demo server")
        return _id("SERVER_ID", written)

    def run(self, work: Callable[[Registry], Awaitable[T]]) -> T:
        import asyncio

        from shardline.registry.store import open_registry

        async def opened() -> T:
            async with open_registry(self._settings) as registry:
                return await work(registry)

        return asyncio.run(opened())

    def change(
        self, make: Callable[[Registry], Awaitable[Installation]], wait: float
    ) -> Installation:
        """Make a change, and wait until it is no longer pending, for `wait` seconds at most."""
        import asyncio

        from msgspec.structs import replace

        from shardline.registry.grants import PENDING
        from shardline.registry.store import RegistryUnavailableError

        async def work(registry: Registry) -> Installation:
            held = await make(registry)
            deadline = time.monotonic() + wait
            while held.status in PENDING and time.monotonic() < deadline:
                await asyncio.sleep(_POLL_SECONDS)
                try:
                    held = await registry.installation(held.application_id, held.server_id) or held
                except RegistryUnavailableError as error:
                    held = replace(held, detail=str(error))
            return held

        return self.run(work)


def _actor() -> str:
    user = f"uid {os.getuid()}"
    with contextlib.suppress(KeyError, OSError):  # a container's user may have no name
        user = getpass.getuser().encode(errors="replace").decode()
    return f"cli:{user}"


def _id(name: str, written: str) -> int:
    parsed = parse_id(written.strip())
    if parsed is None:
        raise ShardlineError(f"{name}: expected an id, not {written!r}")
    return parsed


def _bits(kind: type[Intent] | type[Permission], written: list[str]) -> int:
    """Names and numbers, in any case, apart or joined by commas."""
    known: dict[str, int] = {flag.name.lower(): flag for flag in kind} | {"none": 0}
    if kind is Intent:
        known["all"] = flags.PRIVILEGED_INTENTS
    else:
        known |= {"all": flags.ALL_PERMISSIONS, "text": flags.TEXT_PERMISSIONS}
    words = re.findall(r"[^\s,|]+", " ".join(written).lower().replace("-", "_"))
    noun, bits = kind.__name__.lower(), 0
    if written and not words:
        raise ShardlineError(f"no {noun} is named: write `none` if that is meant")
    for word in words:
        value = 0 if word == "0" else known.get(word, parse_id(word))
        if value is None:
            close = difflib.get_close_matches(word, known, n=1)
            hint = f"; did you mean {close[0]}?" if close else ""
            raise ShardlineError(f"there is no {noun} {word!r}{hint}")
        bits |= value
    return bits


def _application(application: Application) -> dict[str, Any]:
    return {
        "id": str(application.id),
        "name": application.name,
        "approved_intents": flags.names(Intent, application.approved_intents),
        "suspended": application.suspended,
        "spread": application.spread,
        "earlier_spreads": list(application.earlier_spreads),
    }


def _installation(installation: Installation) -> dict[str, Any]:
    return {
        "application_id": str(installation.application_id),
        "server_id": str(installation.server_id),
        "status": installation.status.value,
        "permissions": str(installation.permissions),
        "generation": installation.generation,
        "detail": installation.detail,
    }


def _report(installation: Installation, as_json: bool, done: bool) -> None:
    from shardline.registry.grants import PENDING

    _print(_installation(installation), as_json)
    if installation.status in PENDING:
        why = installation.detail or "no `api` process has published it yet; is one running?"
        raise ShardlineError(f"pending (saved, and retried until it is done): {why}")
    if not done:
        raise ShardlineError(installation.detail or f"it is now {installation.status.value}")


def _text(value: Any) -> str:
    return (",".join(map(str, value)) or "none") if isinstance(value, list) else str(value)


def _print(fields: dict[str, Any], as_json: bool) -> None:
    if as_json:
        typer.echo(json.dumps(fields))
        return
    width = max(map(len, fields))
    for name, value in fields.items():
        if value != "":
            typer.echo(f"{name:{width}}  {_text(value)}")


def _print_all(rows: list[dict[str, Any]], as_json: bool, nothing: str) -> None:
    if as_json or not rows:
        typer.echo(json.dumps(rows) if as_json else nothing)
        return
    lines = [list(rows[0]), *([_text(value) for value in row.values()] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        typer.echo("  ".join(map(str.ljust, line, widths)).rstrip())
