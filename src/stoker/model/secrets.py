"""Hides the credentials that a webhook's arguments hold. PostgreSQL's `jobs` view does the same in SQL."""

import re
from typing import Any

WEBHOOK_TASK = "stoker.webhook"
HIDDEN = "***"

_USERINFO = re.compile(r"^([^/]*//)([^/?#:]*:)?[^/?#]*@")


def visible_args(task: str, args: Any) -> Any:
    """A job's arguments as any view may show them. A job enqueued by name may hold anything at all."""
    if task != WEBHOOK_TASK:
        return args
    if not isinstance(args, dict):
        return HIDDEN
    shown = dict(args)
    if isinstance(url := args.get("url"), str):
        shown["url"] = _USERINFO.sub(rf"\1\2{HIDDEN}@", url)
    if (headers := args.get("headers")) is not None:
        shown["headers"] = dict.fromkeys(headers, HIDDEN) if isinstance(headers, dict) else HIDDEN
    return shown
