"""One log format for Shardline and the libraries under it."""

import logging
import sys
from collections import Counter
from typing import Literal

import structlog
from aiohttp.http_exceptions import HttpProcessingError

Level = Literal["debug", "info", "warning", "error"]
Format = Literal["text", "json"]


class Repeats(logging.Filter):
    """Lets each warning or error through ten times in ten seconds: an outage repeats them."""

    _MOST, _SECONDS = 10, 10

    def __init__(self) -> None:
        super().__init__()
        self._period = 0.0
        self._counts: Counter[object] = Counter()

    def filter(self, record: logging.LogRecord) -> bool:
        if record.levelno < logging.WARNING:
            return True
        if (period := record.created // self._SECONDS) != self._period:
            self._period, self._counts = period, Counter()
        said = record.msg
        kind = said["event"] if isinstance(said, dict) else (record.pathname, record.lineno)
        self._counts[kind] += 1
        return self._counts[kind] <= self._MOST


def _is_not_a_bad_request(record: logging.LogRecord) -> bool:
    # Any stranger can cause one, and its traceback quotes the request, token and all.
    return not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError))


def configure_logs(level: Level = "info", form: Format = "text") -> None:
    """Log to standard error. Values are quoted or escaped, so a user's text cannot forge a line."""
    shared: list[structlog.typing.Processor] = [
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper(fmt="iso"),
    ]
    # The default traceback renderer prints local variables, and tokens are among them.
    text = structlog.dev.ConsoleRenderer(
        colors=sys.stderr.isatty(),
        repr_native_str=True,
        exception_formatter=structlog.dev.plain_traceback,
    )
    render: list[structlog.typing.Processor] = (
        [structlog.processors.format_exc_info, structlog.processors.JSONRenderer()]
        if form == "json"
        else [text]
    )
    structlog.configure(
        processors=[*shared, structlog.stdlib.ProcessorFormatter.wrap_for_formatter],
        logger_factory=structlog.stdlib.LoggerFactory(),
        wrapper_class=structlog.make_filtering_bound_logger(level),
    )
    handler = logging.StreamHandler(sys.stderr)
    handler.addFilter(Repeats())
    handler.setFormatter(
        structlog.stdlib.ProcessorFormatter(
            foreign_pre_chain=shared,
            processors=[structlog.stdlib.ProcessorFormatter.remove_processors_meta, *render],
        )
    )
    # Libraries are quieter by one step: Faust alone logs a hundred lines at start.
    logging.basicConfig(
        handlers=[handler], level="INFO" if level == "debug" else "ERROR", force=True
    )
    logging.getLogger("aiohttp.server").addFilter(_is_not_a_bad_request)
    logging.getLogger("shardline").setLevel(level.upper())
