"""The log of a worker or server, as text for people or JSON for machines."""

import json
import logging
import sys
from datetime import UTC, datetime
from typing import Any, Literal

from stoker.client.context import job_here
from stoker.model.values import printable

LogFormat = Literal["text", "json"]


def _job_of(record: logging.LogRecord) -> dict[str, Any]:
    """Set by the supervisor on lines about a job, and found from the context in a handler."""
    if job := job_here():
        return {"job_id": job.id, "task": job.task, "queue": job.queue, "attempt": job.attempt}
    about: dict[str, Any] = getattr(record, "stoker_job", {})
    return about


class TextFormat(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        job = _job_of(record)
        source = f"{job['task']} {job['job_id']}" if job else record.name
        # Later lines are indented, so that a job's text can't pass for a log line of its own.
        text = printable(super().format(record)).replace("\n", "\n    ")
        return f"{self.formatTime(record)} {record.levelname:<7} {source}: {text}"


class JsonFormat(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
            "pid": record.process,
            **_job_of(record),
        }
        if record.exc_info:
            line["traceback"] = self.formatException(record.exc_info)
        return json.dumps(line)


def configure(level: str, form: LogFormat) -> logging.Handler:
    handler = logging.StreamHandler(sys.stderr)
    handler.setLevel(level.upper())
    handler.setFormatter(JsonFormat() if form == "json" else TextFormat())
    root = logging.getLogger()
    root.addHandler(handler)
    root.setLevel(handler.level)
    return handler
