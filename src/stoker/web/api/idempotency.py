"""The Idempotency-Key header. Its keys are the gateway's own, and each stands for a whole request."""

import re
from collections.abc import Sequence
from hashlib import blake2b

import msgspec
from msgspec.structs import replace

from stoker.model.details import to_json
from stoker.model.errors import InvalidArguments, InvalidInput
from stoker.model.options import TaskRules
from stoker.model.specs import FlowSpec, Work
from stoker.model.values import check_name
from stoker.policy import keys
from stoker.web.api.wire import Problem

_QUOTED = re.compile(r'"((?:[^"\\]|\\["\\])*)"')


def read_key(header: bytes) -> str:
    """Takes the standard's quoted string, or bare text."""
    try:
        key = header.decode()
        if key.startswith('"'):
            if not (quoted := _QUOTED.fullmatch(key)):
                raise InvalidInput("Idempotency-Key opens a quoted string, and doesn't end with it")
            key = re.sub(r"\\(.)", r"\1", quoted[1])
        return check_name(key, "Idempotency-Key")
    except UnicodeDecodeError:
        raise Problem(400, "Idempotency-Key is not UTF-8") from None
    except InvalidInput as error:
        raise Problem(400, str(error)) from None


def claim(key: str, kind: str, items: Sequence[Work]) -> tuple[list[Work], list[tuple[str, str]]]:
    """The items under this key, and for each the name of its key's record and the request's fingerprint.

    The first record has the same name on every route, so any other request under the key meets it.
    """
    try:
        fingerprint = blake2b(to_json((kind, *map(_meaning, items))), digest_size=16).hexdigest()
    except msgspec.DecodeError as error:  # a number that its hint can hold, and a float can't
        raise InvalidArguments(f"the arguments: {error}") from None
    keyed, claims = [], []
    for index, item in enumerate(items):
        keyed.append(replace(item, key=key))
        claims.append((keys.key_name(scope(index), key), fingerprint))
    return keyed, claims


def scope(index: int) -> str:
    """Stands where a task's name would. None holds a tab, so these never meet the keys that Python code gives."""
    return f"http\t{index}"


def _meaning(work: Work) -> tuple[object, ...]:
    if isinstance(work, FlowSpec):
        return work.ordered, work.on_failure, *map(_meaning, work.members)
    arguments = keys.fingerprint(work, work.rules or TaskRules(work.task))
    return work.task, arguments, work.queue, work.priority, work.delay, work.at, work.expires_in
