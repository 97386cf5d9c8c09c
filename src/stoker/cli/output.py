"""What commands print. Whatever passes through here is shown as text, never as markup or a terminal's escapes."""

import json
import os
import re
import shutil
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Any, NamedTuple

import click
import msgspec
from rich.cells import cell_len, set_cell_size

from stoker.model.values import printable

_REORDERING = re.compile("[\u2028-\u202e\u2066-\u2069]")  # these would break a line or turn the rest of it round
_COLOURS = {
    **dict.fromkeys(("succeeded", "ok", "active"), "green"),
    **dict.fromkeys(("dead", "failed", "timeout", "crashed", "lost", "trouble"), "red"),
    **dict.fromkeys(("cancelled", "paused", "draining", "warning", "stale", "interrupted"), "yellow"),
    "running": "cyan",
}


class Styled(NamedTuple):
    text: str
    colour: str | None = None
    bold: bool = False


def state(name: str) -> Styled:
    """A state, outcome or level in its colour."""
    return Styled(name, _COLOURS.get(name))


def safe(text: str) -> str:
    return _REORDERING.sub(lambda match: ascii(match[0])[1:-1], printable(text))


def one_line(text: str) -> str:
    return safe(text).replace("\n", "\\n").replace("\t", " ")


def _paint(part: object, text: str) -> str:
    if isinstance(part, Styled) and (part.colour or part.bold) and not os.environ.get("NO_COLOR"):
        return click.style(text, fg=part.colour, bold=part.bold or None)  # click drops this again outside a terminal
    return text


def say(*parts: str | Styled, err: bool = False) -> None:
    click.echo("".join(_paint(part, safe(part.text if isinstance(part, Styled) else part)) for part in parts), err=err)


def note(text: str) -> None:
    """A remark for the person, on stderr, where it stays out of a pipe's way."""
    say(text, err=True)


def print_json(value: Any) -> None:
    click.echo(json.dumps(msgspec.to_builtins(value), indent=2))


def print_json_list(values: Iterable[Any]) -> None:
    """Prints as it reads, so that a long listing needs no memory."""
    opening = "[\n"
    for value in values:
        sys.stdout.write(opening + json.dumps(msgspec.to_builtins(value)))
        opening = ",\n"
    click.echo("[]" if opening == "[\n" else "\n]")


def _cell(value: object) -> str:
    if isinstance(value, int):
        return f"{value:,}"
    return "-" if value is None else one_line(value.text if isinstance(value, Styled) else str(value))


def table(headers: Sequence[str], rows: Iterable[Sequence[object]], right: Sequence[str] = ()) -> None:
    """Numbers and the columns named in `right` are set flush right. A terminal's edge cuts only the last column."""
    body = list(rows)
    flush = [name in right or any(isinstance(row[at], int) for row in body) for at, name in enumerate(headers)]
    body.insert(0, [Styled(name.upper(), bold=True) for name in headers])
    texts = [[_cell(value) for value in row] for row in body]
    widths = [max(map(cell_len, column)) for column in zip(*texts, strict=True)]
    if sys.stdout.isatty():
        widths[-1] = min(widths[-1], max(12, shutil.get_terminal_size().columns - sum(w + 2 for w in widths[:-1])))
    lines = []
    for row, cells in zip(body, texts, strict=True):
        line = []
        for value, text, width, is_right in zip(row, cells, widths, flush, strict=True):
            text = shorten(text, width)
            gap = " " * (width - cell_len(text))
            line.append(gap + _paint(value, text) if is_right else _paint(value, text) + gap)
        lines.append("  ".join(line).rstrip())
    click.echo("\n".join(lines))


def fields(values: Mapping[str, object]) -> None:
    """One name and value to a line. Those that are None are left out."""
    width = max(map(len, values))
    for name, value in values.items():
        if value is not None:
            say(Styled(f"{name:<{width}}  ", bold=True), value if isinstance(value, Styled) else _cell(value))


def block(text: str, indent: int = 4) -> None:
    """Indented, so that a job's own lines can't pass for the command's."""
    say("\n".join(" " * indent + line for line in text.rstrip("\n").split("\n")))


def shorten(text: str, width: int) -> str:
    return text if cell_len(text) <= width else set_cell_size(text, width - 3).rstrip() + "..."


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def amount(number: float) -> str:
    return f"{number:,}" if isinstance(number, int) else f"{number:,.10g}"


def tallies(totals: Mapping[str, float]) -> str:
    return ", ".join(f"{name}={amount(number)}" for name, number in totals.items())


def span(seconds: float) -> str:
    """Such as "40ms", "2.5s", "3m20s" or "2d4h"."""
    if seconds < 0.9995:
        return f"{max(seconds, 0) * 1000:.0f}ms"
    if seconds < 59.5:
        return f"{seconds:.2g}s"
    whole = round(seconds)
    big, unit, small, rest = next(
        step for step in ((86400, "d", 3600, "h"), (3600, "h", 60, "m"), (60, "m", 1, "s")) if whole >= step[0]
    )
    left = whole % big // small
    return f"{whole // big}{unit}{f'{left}{rest}' if left else ''}"


def relative(when: datetime | None, now: float) -> str | None:
    """`now` is the store's clock."""
    if when is None:
        return None
    ahead = when.timestamp() - now
    return "now" if abs(ahead) < 1 else f"in {span(round(ahead))}" if ahead > 0 else f"{span(round(-ahead))} ago"


def timestamp(when: datetime | None, now: float) -> str | None:
    return f"{when.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC ({relative(when, now)})" if when else None


def size(number: int) -> str:
    return f"{number / 2**30:.1f} GiB" if number >= 2**30 else f"{number / 2**20:.0f} MiB"


@contextmanager
def progress(label: str, total: float | None = None, hidden: bool = False) -> Iterator[Callable[[float], None]]:
    """Gives a function that moves a bar on. The bar shows only on a terminal, and goes when the work is done."""
    if hidden or not sys.stderr.isatty():
        yield lambda _: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

    columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn(), TimeElapsedColumn()
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(one_line(label), total=total or None)
        yield lambda done: bar.advance(task, done)
