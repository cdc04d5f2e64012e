"""Each library's environment, built once into the user's cache and keyed by its pins."""

import hashlib
import shutil
import subprocess
import sys
import threading
from dataclasses import dataclass, field
from pathlib import Path

from shardline.runtime.cache import cached
from tests.support.needs import need

EXAMPLES = Path(__file__).parents[2] / "examples" / "bots"
WITNESSES = Path(__file__).parent / "witnesses"


@dataclass(frozen=True)
class Program:
    command: tuple[str | Path, ...]
    env: dict[str, str] = field(default_factory=dict)


def _run(*command, cwd):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True, timeout=280)
    if done.returncode:
        # The cache reports one line of a failure, and a compiler's reason takes more.
        print(done.stdout, done.stderr, file=sys.stderr)
        raise RuntimeError(f"{Path(command[0]).name} ended with status {done.returncode}")


def _built(library, files, *commands, variant=""):
    """A folder in which `commands` have run on copies of `files`."""
    digest = hashlib.sha256(variant.encode())
    for file in files:
        digest.update(file.read_bytes())

    def fill(fetch):
        for file in files:
            shutil.copy(file, fetch.target)
        for command in commands:
            _run(*command, cwd=fetch.target)

    return cached(
        f"bot-{library}-{digest.hexdigest()[:16]}",
        program=library,
        remedy=f"see whether examples/bots/{library} builds by hand",
        fill=fill,
        abandoned=threading.Event(),
    )


def _python(library, source, extras):
    venv = (sys.executable, "-m", "venv", "venv")
    pip = ("venv/bin/python", "-m", "pip", "install", "-q", "-r", "requirements.txt", *extras)
    pins = [EXAMPLES / library / "requirements.txt"]
    folder = _built(library, pins, venv, pip, variant=f"{sys.base_prefix} {sys.version} {extras}")
    return Program((folder / "venv/bin/python", source))


def _node(library, source, _extras):
    node, npm = (need(name, "discord.js runs on Node.js") for name in ("node", "npm"))
    pins = [EXAMPLES / library / name for name in ("package.json", "package-lock.json")]
    folder = _built(library, pins, (npm, "ci", "--ignore-scripts"))
    return Program((node, source), {"NODE_PATH": str(folder / "node_modules")})


def _java(library, source, _extras):
    java, javac, mvn = (need(name, "JDA is a Java library") for name in ("java", "javac", "mvn"))
    jars = _built(library, [EXAMPLES / library / "pom.xml"], (mvn, "-B", "-q", "compile"))
    path = f"{jars}/target/dependency/*"
    classes = _built(library, [source], (javac, "-cp", path, source.name), variant=path)
    quick_start = ("-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC")
    return Program((java, *quick_start, "-cp", f"{classes}:{path}", source.stem))


def _go(library, source, _extras):
    go = need("go", "discordgo is a Go library")
    files = [EXAMPLES / library / "go.mod", EXAMPLES / library / "go.sum", source]
    return Program((_built(library, files, (go, "build", "-o", "bot", source.name)) / "bot",))


_LIBRARIES = {
    "discord-py": (_python, "bot.py", "discord_py.py"),
    "hikari": (_python, "bot.py", "hikari_py.py"),
    "py-cord": (_python, "bot.py", "discord_py.py"),
    "discord-js": (_node, "bot.js", "discord_js.js"),
    "jda": (_java, "src/main/java/PingBot.java", "Witness.java"),
    "discordgo": (_go, "main.go", "witness.go"),
}
LIBRARIES = tuple(_LIBRARIES)


def example(library, extras=()):
    """The bot in examples/bots. `extras` are Python packages to install beside it. Blocks."""
    build, source, _ = _LIBRARIES[library]
    return build(library, EXAMPLES / library / source, extras)


def witness(library):
    """A bot that asks for every event and prints what it cannot parse. Blocks."""
    build, _, source = _LIBRARIES[library]
    return build(library, WITNESSES / source, ())
