"""All that the registry holds on whom some invocations are for, in a few queries for the lot."""

from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import Connection

from shardline.registry import applications, commands, installations
from shardline.registry.applications import Application
from shardline.registry.commands import Invoked
from shardline.registry.grants import Installation


class Addressee(NamedTuple):
    application: Application | None
    installation: Installation | None
    invoked: Invoked | None


def find(db: Connection, asked: Sequence[tuple[int, int, int]]) -> list[Addressee]:
    """For each application, server and command. The last two may be 0."""
    known = applications.find_with_hashes(db, list({bot for bot, _, _ in asked}))
    rows = installations.find_each(db, [(bot, server_id) for bot, server_id, _ in asked])
    return [
        Addressee(known[bot][0] if bot in known else None, row, invoked)
        for (bot, _, _), row, invoked in zip(asked, rows, commands.invoked(db, asked), strict=True)
    ]
