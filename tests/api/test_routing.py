import io
import json

import aiohttp
import pytest

JSON = {"Content-Type": "application/json"}
MULTIPART = {"Content-Type": "multipart/form-data; boundary=b"}
FORM = {"Content-Type": "application/x-www-form-urlencoded"}
PART = b'--b\r\nContent-Disposition: form-data; name="%s"\r\n\r\n%s\r\n'


@pytest.mark.parametrize(
    ("method", "path", "status"),
    [
        ("GET", "/v10/guilds/1/bans", 404),
        ("GET", "/v8/gateway", 404),
        ("GET", "/", 404),
        ("DELETE", "/v10/gateway", 405),
    ],
)
async def test_other_routes_say_not_supported(rest, method, path, status):
    answer = await rest.call(None, method, path, version="")
    assert answer.code == (status, 0)
    assert "not supported" in answer.body["message"]


async def test_a_bad_id_is_named(rest):
    bot = await rest.bot()
    for written in ("abc", "0", str(2**63), "٣"):
        answer = await rest.post(bot, written, content="x")
        assert answer.code == (400, 50035)
        assert list(answer.body["errors"]) == ["channel_id"]


async def test_bad_bodies_are_refused_and_reach_nobody(rest, chat, home, bot):
    long = b'{"content": "%s"}' % (b"x" * 300_000)

    async def unannounced():
        yield long

    cases = [
        (JSON, b"", (400, 50109)),
        (JSON, b'{"content": ', (400, 50109)),
        (JSON, b'{"content": "\xff"}', (400, 50109)),
        (JSON, b'{"content": "\\ud800"}', (400, 50109)),
        (JSON, b'{"content": "x", "extra": %s}' % (b"[" * 40 + b"]" * 40), (400, 50109)),
        (JSON, b"[" * 100_000, (400, 50109)),
        (JSON, b"[]", (400, 50035)),
        (JSON, b"{}", (400, 50006)),
        (JSON, long, (413, 40005)),
        (JSON, unannounced(), (413, 40005)),
        ({"Content-Type": "text/plain"}, b'{"content": "x"}', (400, 50035)),
        (FORM, b"content=x", (400, 50035)),
        (FORM, b"payload_json=%ff", (400, 50035)),
        (FORM, b"a=1&" * 1000, (400, 50035)),
        ({"Content-Type": "multipart/form-data"}, b"x", (400, 50035)),
        (MULTIPART, b"", (400, 50035)),
        (MULTIPART, PART % (b"payload_json", b'{"content": "cut short"}'), (400, 50035)),
        (MULTIPART, PART % (b"payload_json", long) + b"--b--", (413, 40005)),
        (MULTIPART, PART % (b"other", b"x") * 100 + b"--b--", (400, 50035)),
        (MULTIPART, b"--b\r\nnot a header\r\n\r\nx\r\n--b--", (400, 50035)),
    ]
    path = f"/channels/{home.channel_id}/messages"
    for number, (headers, data, expected) in enumerate(cases):
        answer = await rest.call(bot, "POST", path, headers=headers, data=data)
        assert answer.code == expected, f"case {number}: {answer}"
    assert not chat.switch.made(f"/{home.channel_id}/")
    assert (await rest.post(bot, home.channel_id, content="x")).status == 200


async def test_a_file_is_not_supported_whatever_its_size(rest, chat, home, bot):
    form = aiohttp.FormData()
    form.add_field("payload_json", json.dumps({"content": "see"}))
    form.add_field("files[0]", io.BytesIO(bytes(2_000_000)), filename="big.png")
    answer = await rest.call(bot, "POST", f"/channels/{home.channel_id}/messages", data=form)
    assert answer.status == 400
    assert "not supported" in answer.body["message"]
    assert not chat.switch.made(f"/{home.channel_id}/")


async def test_a_suspended_bot_is_refused_until_it_is_reinstated(rest):
    bot = await rest.bot()
    await rest.registry.suspend(bot.id, actor="test")
    for path in ("/users/@me", "/gateway/bot"):
        assert (await rest.call(bot, "GET", path)).code == (403, 50001)
    await rest.registry.reinstate(bot.id, actor="test")
    assert (await rest.call(bot, "GET", "/users/@me")).status == 200
