"""Tells which dead jobs died of the same thing."""

import re
from functools import lru_cache

from stoker.model.details import read_past
from stoker.model.stored import Job

LENGTH = 200
# A word with a digit in it is usually an id, a size or a time. A status or exit code is part of the cause.
_WORDS = re.compile(r"(?:\b(?:HTTP(?: Error)?|status|code|errno|signal|answered)[ :=]+[0-9]{1,3}\b)|([\w-]+)", re.I)
_DIGIT = re.compile(r"[0-9]")


def cause_of(job: Job) -> str:
    return _pattern(read_past(job.past).error.partition("\n")[0][:LENGTH]) or "No error was recorded"


@lru_cache(4096)
def _pattern(error: str) -> str:
    kind, colon, message = error.partition(": ")
    if not colon or " " in kind:
        kind, colon, message = "", "", error
    message = _WORDS.sub(lambda word: "#" if word[1] and _DIGIT.search(word[1]) else word[0], message)
    return kind + colon + message
