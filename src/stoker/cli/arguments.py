"""Makes jobs from the JSON that a command line or a JSON Lines file gives."""

import difflib
import io
import json
from collections.abc import Callable, Iterator
from typing import IO, Any

import msgspec

from stoker.cli.output import note
from stoker.client.app import MAX_SUBMISSION_BYTES, Stoker
from stoker.model import codec
from stoker.model.errors import InvalidInput, TooLarge
from stoker.model.specs import JobSpec
from stoker.model.values import brief, check_name

_EXAMPLE = '{"path": "a.png", "width": 200}'
_ESCAPED = 6  # how many times longer a value can be in a file, with every character escaped


def check_task(app: Stoker, task: str, has_code: bool) -> None:
    check_name(task, "a task's name")
    if has_code and task not in app.tasks:
        close = [name for name in app.tasks if name.endswith(f".{task}")] or difflib.get_close_matches(task, app.tasks)
        names = ", ".join(sorted(app.tasks)[:20]) or "none"
        raise InvalidInput(
            f"the app has no task {task!r}; " + (f"did you mean {close[0]}?" if close else f"it has {names}")
        )


def warn_if_unknown(app: Stoker, task: str) -> None:
    if task not in app.tasks and not app.store.read([f"task:{task}"]):
        note(f"No worker has had the task {task!r} yet, so its jobs wait for one. --app checks names and arguments.")


def job_from(app: Stoker, task: str, text: str) -> JobSpec[Any]:
    """The text is kept as it was typed, less its spaces, so that no number loses digits on the way."""
    try:
        data = text.encode()
        arguments = _parse(text)
        if not isinstance(arguments, dict):
            raise InvalidInput(f"expected one JSON object of arguments by name, such as {_EXAMPLE}; got {brief(text)}")
        msgspec.json.decode(data)  # stricter than `json` about overflow and half characters
        payload = msgspec.json.format(data, indent=-1)
    except InvalidInput:
        raise
    except UnicodeError:
        raise InvalidInput("this is not UTF-8 text; save it as UTF-8") from None
    except json.JSONDecodeError as error:
        why = f"{error.msg.lower().removesuffix(' at')} at column {error.colno}"
        raise InvalidInput(f"{brief(text)} is not JSON ({why}); write one object such as {_EXAMPLE}") from None
    except (ValueError, msgspec.DecodeError) as error:
        raise InvalidInput(f"{brief(text)} holds a value that JSON can't carry ({error})") from None
    except RecursionError:
        raise TooLarge(f"the arguments are nested more than {codec.MAX_DEPTH} deep") from None
    codec.check_size(payload, "the arguments", app.max_payload)
    if known := app.tasks.get(task):
        known.signature.decode(payload)
        return JobSpec(known.name, payload, known.rules, known.signature)
    return JobSpec(task, payload)


def _no_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for name, value in pairs:
        if name in found:
            raise InvalidInput(f"the name {brief(name)} is given twice; keep one")
        found[name] = value
    return found


def _no_constant(name: str) -> None:
    raise InvalidInput(f"JSON can't hold {name}; write null or a number")


_parse = json.JSONDecoder(object_pairs_hook=_no_repeats, parse_constant=_no_constant).decode


def jobs_from(
    app: Stoker, task: str, file: IO[bytes], name: str, advance: Callable[[float], None]
) -> Iterator[JobSpec[Any]]:
    """One job for each line that isn't blank. It stops reading as soon as a limit is passed."""
    text = io.TextIOWrapper(file, encoding="utf-8-sig", errors="surrogateescape")
    longest, jobs, size = _ESCAPED * app.max_payload, 0, 0
    for number, line in enumerate(iter(lambda: text.readline(longest + 1), ""), 1):
        advance(len(line))
        try:
            if len(line) > longest:
                raise TooLarge(f"the line is far past the size limit of {app.max_payload:,} bytes for one job")
            if line.isspace():
                continue
            if line.lstrip().startswith("[") or line.strip() == "{":
                raise InvalidInput("JSON Lines has one whole object to a line, not a list or an object over many lines")
            job = job_from(app, task, line.rstrip())
            jobs, size = jobs + 1, size + len(job.payload)
            if jobs > app.max_batch:
                raise TooLarge(f"the limit is {app.max_batch:,} jobs at once; split the file")
            if size > MAX_SUBMISSION_BYTES:
                raise TooLarge(f"the limit is {MAX_SUBMISSION_BYTES >> 20} MiB of arguments at once; split the file")
        except InvalidInput as error:
            raise InvalidInput(f"{name}, line {number}: {str(error).rstrip('.')}. Nothing was enqueued.") from None
        yield job
