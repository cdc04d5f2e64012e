"""Discord's objects: what the chat service must send of each, and what Shardline fills in."""

from itertools import count
from typing import Any

from shardline.schemas.codes import SERVER_CHANNEL_TYPES, THREAD_TYPES, VOICE_TYPES
from shardline.schemas.ids import EPOCH_MS, created_ms
from shardline.schemas.json_text import Payload
from shardline.schemas.limits import OVERWRITES_PER_CHANNEL
from shardline.schemas.shape import (
    MisfitError,
    Shape,
    bits,
    boolean,
    default,
    described,
    integer,
    many,
    nullable,
    one_of,
    optional,
    required,
    snowflake,
    text,
    timestamp,
    to_timestamp,
)

UNKNOWN_TIME = to_timestamp(EPOCH_MS)
"""Stands in where libraries demand a time that the chat service did not give."""
NEVER = "9999-01-01T00:00:00.000000+00:00"
"""The expiry of a poll that has none: null ends a discord.py bot."""

ID = required(snowflake)
NO_ID = default(snowflake, None)
NO_TEXT = default(text, None)
EMPTY_TEXT = default(text, "")
NO_TIME = default(timestamp, None)
ZERO = default(integer, 0)
FALSE = default(boolean, False)
TRUE = default(boolean, True)
IDS = default(many(snowflake), ())
OBJECT = Shape()


class Varying(Shape):
    """A shape that has more fields for some values of its field `by`."""

    def __init__(self, base: Shape, by: str, variants: dict[Any, Shape]) -> None:
        super().__init__(base)
        self._by, self._variants = by, variants

    def __call__(self, value: Any) -> Payload:
        out = super().__call__(value)
        return self._variants.get(out[self._by], OBJECT)(out)


def creation_time(fields: Payload) -> str:
    return to_timestamp(created_ms(int(fields["id"])))


USER = Shape(
    id=ID,
    username=required(text),
    discriminator=default(text, "0"),
    global_name=NO_TEXT,
    avatar=NO_TEXT,
    bot=optional(boolean),
    public_flags=ZERO,
)

# `roles` has no default: an empty list would claim that the member holds none.
PARTIAL_MEMBER = Shape(
    user=optional(USER),
    roles=required(many(snowflake)),
    nick=NO_TEXT,
    avatar=NO_TEXT,
    joined_at=default(timestamp, UNKNOWN_TIME),
    premium_since=NO_TIME,
    communication_disabled_until=NO_TIME,
    deaf=FALSE,
    mute=FALSE,
    pending=FALSE,
    flags=ZERO,
)
MEMBER = Shape(PARTIAL_MEMBER, user=required(USER))

ROLE = Shape(
    id=ID,
    name=required(text),
    permissions=required(bits),
    position=ZERO,
    color=ZERO,
    colors=default(
        OBJECT,
        lambda role: {
            "primary_color": role["color"],
            "secondary_color": None,
            "tertiary_color": None,
        },
    ),
    hoist=FALSE,
    managed=FALSE,
    mentionable=FALSE,
    icon=NO_TEXT,
    unicode_emoji=NO_TEXT,
    flags=ZERO,
    tags=optional(Shape(bot_id=optional(snowflake), integration_id=optional(snowflake))),
)

OVERWRITE = Shape(
    id=ID, type=required(one_of((0, 1))), allow=default(bits, "0"), deny=default(bits, "0")
)

CHANNEL = Shape(
    id=ID,
    type=default(one_of(SERVER_CHANNEL_TYPES), 0),
    name=required(text),
    position=ZERO,
    parent_id=NO_ID,
    permission_overwrites=default(many(OVERWRITE, OVERWRITES_PER_CHANNEL), ()),
    topic=NO_TEXT,
    nsfw=FALSE,
    last_message_id=NO_ID,
    rate_limit_per_user=ZERO,
    flags=ZERO,
)
_VOICE_CHANNEL = Shape(bitrate=default(integer, 64000), user_limit=ZERO, rtc_region=NO_TEXT)
_FORUM_CHANNEL = Shape(
    available_tags=default(
        many(
            Shape(id=ID, name=required(text), moderated=FALSE, emoji_id=NO_ID, emoji_name=NO_TEXT)
        ),
        (),
    ),
    default_reaction_emoji=default(Shape(emoji_id=NO_ID, emoji_name=NO_TEXT), None),
    default_sort_order=default(integer, None),
    default_forum_layout=ZERO,
)


def with_type_fields(channel: Payload) -> Payload:
    """Add to a checked channel the fields that only its type has."""
    if channel["type"] in VOICE_TYPES:
        return _VOICE_CHANNEL(channel)
    return _FORUM_CHANNEL(channel) if channel["type"] in (15, 16) else channel


THREAD_METADATA = Shape(
    archived=FALSE,
    locked=FALSE,
    invitable=TRUE,
    auto_archive_duration=default(integer, 1440),
    archive_timestamp=default(timestamp, UNKNOWN_TIME),
    create_timestamp=default(timestamp, UNKNOWN_TIME),
)

# `type` has no default: a private thread must not pass for a public one.
THREAD = Shape(
    id=ID,
    type=required(one_of(THREAD_TYPES)),
    name=required(text),
    parent_id=ID,
    owner_id=ID,
    thread_metadata=default(THREAD_METADATA, THREAD_METADATA({})),
    last_message_id=NO_ID,
    message_count=ZERO,
    member_count=ZERO,
    total_message_sent=ZERO,
    rate_limit_per_user=ZERO,
    flags=ZERO,
    applied_tags=optional(many(snowflake)),
    member_ids=optional(many(snowflake)),
)
THREAD_MEMBER = Shape(
    id=optional(snowflake),
    user_id=ID,
    join_timestamp=default(timestamp, UNKNOWN_TIME),
    flags=ZERO,
    member=optional(MEMBER),
)

PARTIAL_EMOJI = Varying(
    Shape(id=NO_ID, name=NO_TEXT, animated=FALSE), "id", {None: Shape(name=required(text))}
)
EMOJI = Shape(
    id=ID,
    name=required(text),
    roles=IDS,
    user=optional(USER),
    require_colons=TRUE,
    managed=FALSE,
    animated=FALSE,
    available=TRUE,
)
STICKER_ITEM = Shape(id=ID, name=required(text), format_type=default(integer, 1))
STICKER = Shape(
    STICKER_ITEM,
    guild_id=optional(snowflake),
    description=NO_TEXT,
    tags=EMPTY_TEXT,
    type=default(integer, 2),
    available=TRUE,
)

SERVER = Shape(
    name=required(text),
    owner_id=ID,
    icon=NO_TEXT,
    splash=NO_TEXT,
    discovery_splash=NO_TEXT,
    banner=NO_TEXT,
    description=NO_TEXT,
    vanity_url_code=NO_TEXT,
    afk_channel_id=NO_ID,
    afk_timeout=default(integer, 300),
    application_id=NO_ID,
    system_channel_id=NO_ID,
    system_channel_flags=ZERO,
    rules_channel_id=NO_ID,
    public_updates_channel_id=NO_ID,
    safety_alerts_channel_id=NO_ID,
    widget_enabled=FALSE,
    widget_channel_id=NO_ID,
    verification_level=ZERO,
    default_message_notifications=ZERO,
    explicit_content_filter=ZERO,
    mfa_level=ZERO,
    nsfw_level=ZERO,
    premium_tier=ZERO,
    premium_subscription_count=ZERO,
    premium_progress_bar_enabled=FALSE,
    max_presences=default(integer, None),
    max_members=default(integer, 25_000_000),
    max_video_channel_users=default(integer, 25),
    preferred_locale=default(text, "en-US"),
    incidents_data=default(OBJECT, None),
    features=default(many(text), ()),
    emojis=default(many(EMOJI), ()),
    stickers=default(many(STICKER), ()),
    member_count=optional(integer),
)

ATTACHMENT = Shape(
    id=ID,
    filename=required(text),
    url=required(text),
    proxy_url=default(text, lambda attachment: attachment["url"]),
    size=ZERO,
)
_POLL_MEDIA = Shape(text=EMPTY_TEXT, emoji=optional(PARTIAL_EMOJI))
POLL = Shape(
    question=required(_POLL_MEDIA),
    answers=required(many(Shape(answer_id=required(integer), poll_media=required(_POLL_MEDIA)))),
    expiry=default(timestamp, NEVER),
    allow_multiselect=FALSE,
    layout_type=default(integer, 1),
    results=optional(
        Shape(
            is_finalized=FALSE,
            answer_counts=default(
                many(Shape(id=required(integer), count=required(integer), me_voted=FALSE)), ()
            ),
        )
    ),
)
_EMBED = Shape(
    type=default(text, "rich"), fields=optional(many(Shape(name=EMPTY_TEXT, value=EMPTY_TEXT)))
)


@described(type="array", items=OBJECT)
def _components(value: Any) -> list[Payload]:
    """Check a tree of components, and number those without an id as Discord does."""
    found: list[Payload] = []

    def visit(component: Any) -> Payload:
        out = _COMPONENT(component)
        found.append(out)
        out |= Shape(components=optional(many(visit)), accessory=optional(visit))(out)
        return out

    roots: list[Payload] = many(visit)(value)
    taken = {component.get("id") for component in found}
    free = (number for number in count(1) if number not in taken)
    for component in found:
        component["id"] = component.get("id") or next(free)
    return roots


_COMPONENT = Shape(type=required(integer), id=optional(integer))
_MESSAGE_BODY = Shape(
    type=ZERO,
    content=EMPTY_TEXT,
    timestamp=default(timestamp, UNKNOWN_TIME),
    edited_timestamp=NO_TIME,
    flags=ZERO,
    mentions=default(many(Shape(USER, member=optional(PARTIAL_MEMBER))), ()),
    mention_roles=IDS,
    attachments=default(many(ATTACHMENT), ()),
    embeds=default(many(_EMBED), ()),
    components=default(_components, ()),
    sticker_items=optional(many(STICKER_ITEM)),
    poll=optional(POLL),
)


@described(type="object")
def _referenced(value: Any) -> Payload:
    return MESSAGE(value)


_CAUSE = Shape(user=optional(USER), target_user=optional(USER))
"""The interaction that a message answers."""

MESSAGE: Shape = Shape(
    Shape(id=ID),
    _MESSAGE_BODY,
    channel_id=ID,
    guild_id=optional(snowflake),
    author=required(USER),
    member=optional(PARTIAL_MEMBER),
    timestamp=default(timestamp, creation_time),
    tts=FALSE,
    mention_everyone=FALSE,
    pinned=FALSE,
    webhook_id=optional(snowflake),
    application_id=optional(snowflake),
    message_reference=optional(
        Shape(
            type=ZERO,
            message_id=optional(snowflake),
            channel_id=ID,
            guild_id=optional(snowflake),
        )
    ),
    referenced_message=nullable(_referenced),
    message_snapshots=optional(many(Shape(message=required(_MESSAGE_BODY)))),
    thread=optional(THREAD),
    interaction=optional(_CAUSE),
    interaction_metadata=optional(Shape(_CAUSE, triggering_interaction_metadata=optional(_CAUSE))),
    reactions=optional(
        many(Shape(emoji=required(PARTIAL_EMOJI), count=required(integer), me=FALSE))
    ),
)


def _milliseconds(value: Any) -> int:
    if type(value) is not int or not 0 <= value < 2**45:
        raise MisfitError("expected whole milliseconds since 1970")
    return value


STATUSES = ("online", "idle", "dnd", "offline")
PRESENCE = Shape(
    user=required(Shape(id=ID)),
    status=required(one_of(STATUSES)),
    activities=default(
        many(
            Shape(
                name=required(text),
                type=ZERO,
                application_id=optional(snowflake),
                created_at=default(_milliseconds, EPOCH_MS),
            )
        ),
        (),
    ),
    client_status=default(OBJECT, {}),
)
