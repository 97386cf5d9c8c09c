"""Keeps passwords out of anything that a person may read."""

import re

# Greedy up to the last "@", since people paste passwords that hold "@" or "/" unescaped.
_USERINFO = re.compile(r"^((?:[\w+.-]+:/+)?[^:/@]*):(?!//).*@", re.DOTALL)
_PARAMETER = re.compile(r"(\w*password\s*=\s*)('[^']*'|[^&\s]*)", re.IGNORECASE)


def redact(url: str) -> str:
    """Works on malformed URLs too, as those are the ones that end up in errors."""
    return _USERINFO.sub(r"\1:***@", _PARAMETER.sub(r"\1***", url))
