"""Messages on their way from a bot: what each part needs, whom it may ping, and its files."""

import base64
import mimetypes
import re
from collections.abc import Sequence

from shardline.api.answers import only, without
from shardline.api.bodies import File
from shardline.api.refusals import bad_request, require
from shardline.schemas import json_text
from shardline.schemas.codes import ErrorCode
from shardline.schemas.components import check_layout
from shardline.schemas.drafts import FILES_PER_MESSAGE, MENTION_IDS, is_empty
from shardline.schemas.flags import Permission
from shardline.schemas.forms import FieldError
from shardline.schemas.json_text import Payload
from shardline.schemas.state import ServerState

_PERMISSION_OF_FIELD = {
    "embeds": Permission.EMBED_LINKS,
    "tts": Permission.SEND_TTS_MESSAGES,
    "poll": Permission.SEND_POLLS,
    "files": Permission.ATTACH_FILES,
}
_ROLE_MENTION = re.compile(r"<@&([0-9]{1,19})>")
_FILE_FIELD = re.compile(r"files\[([0-9]{1,19})\]")
_ALL_MENTIONS = {"parse": ("users", "roles"), "users": (), "roles": (), "replied_user": True}


def new_draft(form: Payload, files: Sequence[File]) -> Payload:
    draft = without(with_files(form, files), "attachments")
    if is_empty(draft):
        raise bad_request(ErrorCode.EMPTY_MESSAGE, "Cannot send an empty message")
    check_layout(draft)
    return draft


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
            only(told, "title", "description")
            | {
                "filename": name,
                "content_type": guessed or file.content_type or "application/octet-stream",
                "data": base64.b64encode(file.data).decode(),
            }
        )
    kept = {"attachments": list(listed.values())} if "attachments" in form else {}
    return form | kept | {"files": added}


def within(held: int, state: ServerState | None, draft: Payload) -> Payload:
    """Raises unless `held` allows each part. Pings beyond it are dropped, as Discord does."""
    require(held, sum(bit for field, bit in _PERMISSION_OF_FIELD.items() if draft.get(field)))
    return pinging_within(held, state, draft)


def pinging_within(held: int, state: ServerState | None, draft: Payload) -> Payload:
    """Without MENTION_EVERYONE, a message pings only users, and roles that anybody may ping."""
    if held & Permission.MENTION_EVERYONE:
        return draft
    allowed: Payload = draft.get("allowed_mentions", _ALL_MENTIONS)
    text = json_text.encode([draft.get("content"), draft.get("components")]).decode()
    wanted = _ROLE_MENTION.findall(text) if "roles" in allowed["parse"] else allowed["roles"]
    roles = [
        id_ for id_ in dict.fromkeys(map(int, wanted)) if state and _is_mentionable(state, id_)
    ]
    quiet = {
        "parse": ["users"] if "users" in allowed["parse"] else [],
        "roles": [str(role) for role in roles[:MENTION_IDS]],
    }
    return draft | {"allowed_mentions": allowed | quiet}


def _is_mentionable(state: ServerState, role_id: int) -> bool:
    role = state.roles.get(role_id)
    if role is None or role_id == state.id:
        return False
    return json_text.decode(role.payload).get("mentionable") is True
