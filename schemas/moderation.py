"""The shapes of auto-moderation rules and of audit log entries."""

from typing import Any

from shardline.schemas.json_text import Payload
from shardline.schemas.objects import (
    EMPTY_TEXT,
    FALSE,
    ID,
    IDS,
    NO_ID,
    NO_TEXT,
    OBJECT,
    TRUE,
    ZERO,
    Varying,
)
from shardline.schemas.shape import (
    MisfitError,
    Shape,
    default,
    integer,
    many,
    optional,
    required,
    snowflake,
    text,
)

_WORDS = default(many(text), ())
_ACTION = Varying(
    Shape(type=required(integer), metadata=default(OBJECT, {})),
    "type",
    {
        2: Shape(metadata=required(Shape(channel_id=ID))),
        3: Shape(metadata=required(Shape(duration_seconds=required(integer)))),
    },
)
_TRIGGER = Shape(
    keyword_filter=_WORDS,
    regex_patterns=_WORDS,
    allow_list=_WORDS,
    presets=default(many(integer), ()),
    mention_total_limit=ZERO,
    mention_raid_protection_enabled=FALSE,
)
RULE = Shape(
    id=ID,
    name=required(text),
    creator_id=ID,
    event_type=default(integer, 1),
    trigger_type=required(integer),
    trigger_metadata=default(_TRIGGER, _TRIGGER({})),
    actions=default(many(_ACTION), ()),
    enabled=TRUE,
    exempt_roles=IDS,
    exempt_channels=IDS,
)
RULE_EXECUTION = Shape(
    action=required(_ACTION),
    rule_id=ID,
    rule_trigger_type=required(integer),
    user_id=ID,
    channel_id=optional(snowflake),
    message_id=optional(snowflake),
    alert_system_message_id=optional(snowflake),
    content=EMPTY_TEXT,
    matched_keyword=NO_TEXT,
    matched_content=NO_TEXT,
)


def _numeral(value: Any) -> str:
    """The audit log writes its numbers as strings."""
    digits = str(value) if type(value) is int else value
    if not (isinstance(digits, str) and digits.isascii() and digits.isdigit() and len(digits) < 10):
        raise MisfitError("expected a whole number, as a string or an integer")
    return digits


_NUMERAL = required(_numeral)
_CHANGES = many(Shape(key=required(text)))


def _changing(key: str) -> Shape:
    def check(value: Any) -> list[Payload]:
        changes: list[Payload] = _CHANGES(value)
        if not any(c["key"] == key and {"new_value", "old_value"} & c.keys() for c in changes):
            raise MisfitError(f"this type of entry needs a change of {key}, with its value")
        return changes

    return Shape(changes=required(check))


_OPTIONS: dict[tuple[int, ...], Shape] = {
    (13, 14, 15): Shape(id=ID, type=_NUMERAL),  # overwrites
    (21,): Shape(delete_member_days=_NUMERAL, members_removed=_NUMERAL),  # a prune
    (26, 72): Shape(channel_id=ID, count=_NUMERAL),  # members moved, messages deleted
    (27, 73): Shape(count=_NUMERAL),  # members disconnected, a bulk delete
    (74, 75): Shape(channel_id=ID, message_id=ID),  # pins
    (121,): Shape(application_id=ID),  # a command's permissions
    (143, 144, 145, 146): Shape(  # what a rule did
        auto_moderation_rule_name=required(text), auto_moderation_rule_trigger_type=_NUMERAL
    ),
}

# An entry without the details that Discord gives for its type ends a discord.js bot.
AUDIT_ENTRY = Varying(
    Shape(
        id=ID,
        action_type=required(integer),
        user_id=NO_ID,
        target_id=NO_ID,
        changes=default(_CHANGES, ()),
    ),
    "action_type",
    {kind: Shape(options=required(shape)) for kinds, shape in _OPTIONS.items() for kind in kinds}
    | dict.fromkeys((40, 41, 42), _changing("code"))  # invites
    | {163: _changing("options")},  # a new onboarding prompt
)
