"""Log lines for a collector (JSON) or for a person (text). Either way, one event is one line."""

import json
import logging
from datetime import UTC, datetime


class Lines(logging.Formatter):
    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        level, message = record.levelname.lower(), record.getMessage()
        fields = dict(getattr(record, "fields", {}))
        if record.exc_info:
            fields["exception"] = self.formatException(record.exc_info)
        if self._as_json:
            return json.dumps(
                {"time": time, "level": level, "logger": record.name, "message": message} | fields
            )
        # JSON's escapes also keep a device's text from steering the terminal.
        pairs = (f"{name}={json.dumps(value)}" for name, value in fields.items() if value is not None)
        return " ".join((time, level, json.dumps(message)[1:-1], *pairs))


def start_logging(level: str, as_json: bool) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(Lines(as_json))
    logging.basicConfig(handlers=[handler], level="WARNING")
    logging.getLogger("fleettrust").setLevel(level.upper())
