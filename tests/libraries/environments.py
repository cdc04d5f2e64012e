"""The libraries' bots, for tests: a missing runtime skips."""

from pathlib import Path

from benchmarks.libraries import LIBRARIES, MissingProgramError, build
from tests.support.needs import missing

__all__ = ["LIBRARIES", "example", "witness"]

_WITNESSES = {
    "discord-py": "discord_py.py",
    "hikari": "hikari_py.py",
    "py-cord": "discord_py.py",
    "discord-js": "discord_js.js",
    "jda": "Witness.java",
    "discordgo": "witness.go",
}


def _build(library, source, extras):
    try:
        return build(library, source, extras)
    except MissingProgramError as error:
        missing(str(error))


def example(library, extras=()):
    """The bot in examples/bots. `extras` are Python packages to install beside it. Blocks."""
    return _build(library, None, extras)


def witness(library):
    """A bot that asks for every event and prints what it cannot parse. Blocks."""
    return _build(library, Path(__file__).parent / "witnesses" / _WITNESSES[library], ())
