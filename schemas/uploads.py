"""A bot's files, joined to the message that they came with."""

import base64
import mimetypes
import re
from collections.abc import Sequence
from typing import NamedTuple

from shardline.schemas.drafts import FILES_PER_MESSAGE
from shardline.schemas.forms import FieldError
from shardline.schemas.json_text import Payload

_FILE_FIELD = re.compile(r"files\[([0-9]{1,19})\]")


class File(NamedTuple):
    field: str
    name: str
    content_type: str
    data: bytes


def printable(text: str) -> str:
    return "".join(character for character in text if character.isprintable())


def with_files(form: Payload, files: Sequence[File]) -> Payload:
    """An entry of `attachments` describes the file of its number, or keeps an earlier one."""
    if not files:
        return dict(form)
    if len(files) > FILES_PER_MESSAGE:
        reason = f"Must be {FILES_PER_MESSAGE} or fewer in length."
        raise FieldError("BASE_TYPE_MAX_LENGTH", reason).within("files")
    listed, added = {each["id"]: each for each in form.get("attachments") or ()}, []
    for place, file in enumerate(files):
        numbered = _FILE_FIELD.fullmatch(file.field)
        told = listed.pop(str(int(numbered[1]) if numbered else place), {})
        name = told.get("filename") or file.name[:1024] or "file"
        guessed = mimetypes.types_map.get("." + name.rpartition(".")[2].lower())
        added.append(
            {field: told[field] for field in ("title", "description") if field in told}
            | {
                "filename": name,
                "content_type": guessed or file.content_type or "application/octet-stream",
                "data": base64.b64encode(file.data).decode(),
            }
        )
    kept = {"attachments": list(listed.values())} if "attachments" in form else {}
    return form | kept | {"files": added}
