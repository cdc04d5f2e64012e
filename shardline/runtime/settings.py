"""Loading a role's settings from a TOML file and `SHARDLINE_*` variables, which win over it."""

import codecs
import difflib
import os
import tomllib
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from shardline.schemas.faults import ShardlineError

S = TypeVar("S", bound=BaseModel)

PREFIX = "SHARDLINE_"


def load_settings(
    kind: type[S],
    file: Path | None = None,
    *,
    defaults: Mapping[str, Any] | None = None,
    overrides: Mapping[str, Any] | None = None,
    known: Collection[str] | None = None,
) -> S:
    """Raises `ShardlineError` naming the setting, never its value, which may be a secret.

    One file can serve every role, so a name in it is refused only if it is not in `known`.
    """
    values = dict(defaults or {})
    sources: dict[str, str] = {}
    if file is not None:
        for name, value in _read_toml(file).items():
            plain = name.lower().replace("-", "_").removeprefix(PREFIX.lower())
            if known is not None and plain not in known:
                raise ShardlineError(f"{file}: {_unknown(name, plain, value, known)}")
            values[plain], sources[plain] = value, f"{name} in {file}"
    for name in kind.model_fields:
        variable = PREFIX + name.upper()
        if os.environ.get(variable, "").strip():
            values[name], sources[name] = os.environ[variable].strip(), variable
    for name, value in (overrides or {}).items():
        values[name], sources[name] = value, name
    try:
        return kind.model_validate(values)
    except ValidationError as error:
        raise ShardlineError(_explain(error, sources)) from None


def _read_toml(file: Path) -> dict[str, Any]:
    try:
        raw = file.read_bytes()
        wide = raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        text = raw.decode("utf-16" if wide else "utf-8-sig")
        return tomllib.loads(text.replace("\r\n", "\n").replace("\r", "\n"))
    except OSError as error:
        raise ShardlineError(f"cannot read {file}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise ShardlineError(f"{file} is not UTF-8; save it as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        raise ShardlineError(f"{file} is not valid TOML: {error}") from None


def _unknown(name: str, plain: str, value: object, known: Collection[str]) -> str:
    if isinstance(value, dict):
        return f"settings stand at the top level, not under [{name}]"
    close = difflib.get_close_matches(plain, known, n=1)
    return f"there is no setting {name!r}" + (f"; did you mean {close[0]}?" if close else "")


def _explain(error: ValidationError, sources: Mapping[str, str]) -> str:
    faults = error.errors(include_input=False)
    missing = [PREFIX + str(f["loc"][0]).upper() for f in faults if f["type"] == "missing"]
    wrong = [fault for fault in faults if fault["type"] != "missing"]
    if not wrong:
        return f"missing settings: set {', '.join(missing)}"
    reason = wrong[0]["msg"].removeprefix("Value error, ")
    reason = reason[0].lower() + reason[1:]
    if not wrong[0]["loc"]:
        return f"wrong settings: {reason}"
    name = str(wrong[0]["loc"][0])
    return f"wrong setting {sources.get(name, name)}: {reason}"
