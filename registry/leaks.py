"""Ending a token that somebody has found in the open."""

import re

from sqlalchemy import Connection

from shardline.registry import applications, tokens
from shardline.registry.applications import UnknownApplicationError
from shardline.registry.tokens import TokenHash

_NOTE_CHARACTERS = 1000
# A token's secret, however the dots before it are escaped. A commit's hash has only 40 digits.
_SECRET = re.compile(r"[0-9a-fA-F]{48,}")


def reset(db: Connection, token: str, actor: str, source: str, url: str) -> bool:
    """The token is compared under the lock, so a repeated report cannot end its successor."""
    id_ = tokens.claimed_id(token)
    if id_ is None:
        return False
    try:
        applications.lock(db, id_)
    except UnknownApplicationError:
        return False
    _, held = applications.find_with_hashes(db, [id_])[id_]
    if not held.matches(token):
        return False
    unheld = TokenHash.of(tokens.make_token(id_))
    applications.reset_token(
        db, id_, unheld, actor, "token.leak", source=_note(source), url=_note(url)
    )
    return True


def without_secrets(text: str) -> str:
    """The place of a leak can spell out that token, or another that is still live."""
    return _SECRET.sub("[hidden]", text)


def _note(text: str) -> str:
    return "".join(c if c.isprintable() else " " for c in without_secrets(text)[:_NOTE_CHARACTERS])
