"""Keeps passwords out of anything that a person may read."""

import re

# Greedy up to the last "@", since people paste passwords that hold "@" or "/" unescaped.
_USERINFO = re.compile(r"^((?:[\w+.-]+:/+)?[^:/@]*):(?!//).*@", re.DOTALL)
_URL = re.compile(r"[A-Za-z][\w+]{0,20}://\S{1,2000}")
_PARAMETER = re.compile(r"(\w*password\s*=\s*)('[^']*'|[^&\s]*)", re.IGNORECASE)


def redact(url: str) -> str:
    """Works on malformed URLs too, as those are the ones that end up in errors."""
    return _USERINFO.sub(r"\1:***@", _PARAMETER.sub(r"\1***", url))


def redact_within(text: str) -> str:
    """An error may quote a URL that was typed in the wrong place, and a traceback the line that makes the app."""
    return _URL.sub(lambda url: redact(url[0]), text) if "://" in text else text
