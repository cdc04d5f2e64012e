"""Reading the answer that an endpoint gives to its POST: JSON, bare or in a form with files."""

from email.parser import BytesParser
from email.policy import HTTP

from shardline.connectors.egress import Reply
from shardline.schemas import callbacks, json_text
from shardline.schemas.faults import MalformedError
from shardline.schemas.json_text import Payload
from shardline.schemas.uploads import File, printable

_JSON_BYTES = 256 * 1024
_MOST_PARTS = 12


def read_answer(interaction_type: int, reply: Reply) -> Payload:
    """The outcome that it asks for. Raises `MalformedError`."""
    raw, files = reply.body, list[File]()
    if reply.content_type.lower().startswith("multipart/form-data"):
        raw, files = _parts(reply)
    if len(raw) > _JSON_BYTES:
        raise MalformedError(f"its JSON is larger than {_JSON_BYTES:,} bytes")
    return callbacks.answer_to(interaction_type, callbacks.CALLBACK(json_text.decode(raw)), files)


def _parts(reply: Reply) -> tuple[bytes, list[File]]:
    """Cut by the boundary. The standard library reads only the headers: it is slow on bodies."""
    parser = BytesParser(policy=HTTP)
    head = f"Content-Type: {printable(reply.content_type[:300])}"
    boundary = parser.parsebytes(head.encode(), headersonly=True).get_boundary()
    pieces = (b"\r\n" + reply.body).split(f"\r\n--{boundary}".encode(), _MOST_PARTS + 1)
    if boundary is None or not pieces[-1].startswith(b"--"):
        raise MalformedError(f"expected a whole form of at most {_MOST_PARTS} parts")
    raw, files = None, []
    for piece in pieces[1:-1]:
        headers, _, data = piece.partition(b"\r\n\r\n")
        part = parser.parsebytes(headers.lstrip()[:2048], headersonly=True)
        name = printable(str(part.get_param("name", "", "Content-Disposition")))[:100]
        if name == "payload_json":
            raw = data
        elif (filename := part.get_filename()) is not None:
            kind = printable(str(part.get("Content-Type", "")))[:255]
            files.append(File(name, printable(filename), kind, data))
    if raw is None:
        raise MalformedError("the form has no payload_json")
    return raw, files
