"""What may be passed to a job, and what is refused at the call."""

import enum
import math
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Any, Literal
from uuid import UUID, uuid4
from zoneinfo import ZoneInfo

import msgspec
import pydantic
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stoker import InvalidArguments, InvalidInput, Limit, Retry, Snooze, Stoker, TooLarge, chain, current_job, group


@dataclass
class Point:
    x: int
    when: date | None = None


class Order(pydantic.BaseModel):
    id: UUID
    total: Decimal


class Line(msgspec.Struct):
    text: bytes


class Colour(enum.Enum):
    RED = "red"


@pytest.fixture
def app(tmp_path):
    yield Stoker(f"sqlite:///{tmp_path}/jobs.db")
    assert not list(tmp_path.iterdir()), "nothing may be written"


def task_taking(app, hint):
    def take(value):
        return value

    take.__annotations__["value"] = hint
    return app.task(take)


def nested(depth):
    value = []
    for _ in range(depth - 1):
        value = [value]
    return value


@pytest.mark.parametrize(
    ("hint", "value"),
    [
        (Point, Point(1, date(2027, 1, 4))),
        (list[Point], [Point(1)]),
        (Order, Order(id=uuid4(), total=Decimal("1.10"))),
        (Order | None, None),
        (Line, Line(b"\x00\xff")),
        (datetime, datetime(2027, 11, 7, 1, 30, tzinfo=UTC)),
        (datetime, datetime(2027, 1, 1)),
        (timedelta, timedelta(days=1, microseconds=3)),
        (Decimal, Decimal("0.1")),
        (dict[int, set[str]], {1: {"a", "b"}}),
        (tuple[int, str], (1, "a")),
        (Colour, Colour.RED),
        (Literal["a"], "a"),
        (Path, Path("/tmp/ü")),
        (int, 2**70),
        (str, "a\x00b 🎉"),
        (str | Path, "plain"),
        (object, {"a": [1.5, None]}),
        ("Unknown", [1]),
        (Any, nested(99)),
    ],
)
def test_a_value_arrives_as_it_was_sent(app, hint, value):
    task = task_taking(app, hint)
    arrived = task.signature.decode(task.job(value).payload)["value"]
    assert (arrived, type(arrived)) == (value, type(value))


def test_a_time_in_a_repeated_hour_keeps_its_instant(app):
    task, sent = task_taking(app, datetime), datetime(2027, 11, 7, 1, 30, fold=1, tzinfo=ZoneInfo("America/New_York"))
    assert task.signature.decode(task.job(sent).payload)["value"].timestamp() == sent.timestamp()


@pytest.mark.parametrize(
    ("hint", "value", "cause"),
    [
        (int, "1", "Expected `int`, got `str`"),
        (int, True, "got `bool`"),
        (int, None, "got `null`"),
        (list[int], [1, "a"], r"\$\[1\]"),
        (str, b"bytes", "would arrive as the str"),
        (str, uuid4(), "would arrive as the str"),
        (Decimal, "1.5", "would arrive as the Decimal"),
        (Point, {"x": 1}, "would arrive as the Point"),
        (Order, {"id": "x"}, "id"),
        (float, math.nan, "NaN"),
        (float | None, math.inf, "infinity"),
        (dict, {"a": [math.nan]}, r"\['a'\]\[0\].*NaN"),
        (dict, {1: "a"}, "keys are text"),
        (Any, {"at": datetime(2027, 1, 1)}, "datetime .* would arrive as the str"),
        (Any, {1, 2}, "would arrive as the list"),
        (Any, Point(1), "would arrive as the dict"),
        (Any, object(), "can't hold a object"),
        (str, "\ud800", "surrogate"),
    ],
)
def test_a_value_that_would_change_is_refused_by_name(app, hint, value, cause):
    with pytest.raises(InvalidArguments, match=f"(?s)argument 'value'.*{cause}"):
        task_taking(app, hint).enqueue(value)


def test_sizes_are_limited(app):
    task, loop = task_taking(app, Any), []
    loop.append(loop)
    for value, cause in (
        ("x" * (1 << 20), "1,048,576"),
        (nested(101), "100 deep"),
        (nested(50_000), "deep"),
        (loop, "deep"),
    ):
        with pytest.raises(TooLarge, match=cause):
            task.enqueue(value)
    job = task.job(1)
    with pytest.raises(TooLarge, match="100,000"):
        app.enqueue_many(job for _ in iter(int, 1))
    with pytest.raises(TooLarge, match="100,000"):
        app.enqueue(chain(job, group([job] * 100_000)))
    with pytest.raises(TooLarge, match="256 MiB"):
        app.enqueue_many([task.job("x" * 1_000_000)] * 300)


def test_every_kind_of_parameter_is_bound_by_name(app):
    @app.task
    def mixed(a, /, b=2, *rest: int, self: str, **more: date):
        return a, b, rest, self, more

    payload = mixed.job(1, 5, 6, 7, self="s", day=date(2027, 1, 4)).payload
    assert payload == b'{"a":1,"b":5,"rest":[6,7],"self":"s","day":"2027-01-04"}'
    assert mixed.signature.call(mixed.signature.decode(payload)) == (1, 5, (6, 7), "s", {"day": date(2027, 1, 4)})


@pytest.mark.parametrize(
    ("args", "kwargs", "cause"),
    [
        ((), {}, "missing the argument 'value'"),
        ((1, 2), {}, "takes 1"),
        ((1,), {"value": 1}, "two values"),
        ((1,), {"x": 1}, "no parameter 'x'"),
    ],
)
def test_a_call_must_fit_the_signature(app, args, kwargs, cause):
    with pytest.raises(TypeError, match=cause):
        task_taking(app, int).enqueue(*args, **kwargs)


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=10,
)


@settings(derandomize=True, max_examples=100, deadline=None, database=None)
@given(JSON)
def test_plain_json_always_passes(value):
    task = task_taking(Stoker("sqlite:///unused.db"), Any)
    assert task.signature.decode(task.job(value).payload) == {"value": value}


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"delay": math.nan}, "delay .* got nan"),
        ({"delay": -1}, "not negative"),
        ({"delay": math.inf}, "finite"),
        ({"delay": 1e300}, "100 years"),
        ({"delay": "5"}, "seconds or a timedelta"),
        ({"at": datetime(2030, 1, 1)}, "naive"),
        ({"at": datetime.now(UTC), "delay": 1}, "not both"),
        ({"priority": 101}, "-100 to 100"),
        ({"key": "k" * 256}, "255"),
        ({"key": 7}, "string"),
        ({"queue": "a\nb"}, "control character"),
        ({"expires": 0}, "above 0"),
    ],
)
def test_bad_options_are_refused(app, options, cause):
    with pytest.raises(InvalidInput, match=cause):
        task_taking(app, int).job(1).options(**options)


def handler(account: str):
    return current_job()


@pytest.mark.parametrize(
    ("declare", "cause"),
    [
        (lambda app: (app.task(handler), app.task(handler)), "duplicate task name"),
        (lambda app: (app.task(handler, name="a"), app.task(handler, aliases=["a"])), "duplicate task name 'a'"),
        (lambda app: app.task("media"), "options by keyword"),
        (lambda app: app.task(handler, retries=3), "no option 'retries'"),
        (lambda app: app.task(handler, retry=3), r"Retry\(delays"),
        (lambda app: app.task(handler, run_in="loop"), "'process' or 'thread'"),
        (lambda app: app.task(handler, timeout=0), "above 0"),
        (lambda app: app.task(handler, limit=Limit(concurrency=1, per="user")), r"'user' .* takes \(account\)"),
        (lambda app: (app.task(handler), app.queue("default", limit=Limit(concurrency=1, per="user"))), "'user'"),
        (lambda app: Limit(rate="fast"), "like '10/s'"),
        (lambda app: Limit(), "concurrency=, rate= or both"),
        (lambda app: Retry([math.nan]), "retry delay"),
        (lambda app: Snooze(-1), "not negative"),
        (lambda app: app.role("a", "pdf"), "list of names"),
        (lambda app: (app.role("a", ["q"]), app.role("b", ["q"])), "already belongs"),
        (lambda app: app.middleware(handler), "generator"),
        (lambda app: app.enqueue(handler), r"task\.job"),
        (lambda app: chain(app.job("a").options(key="k")), "take no key"),
        (lambda app: chain(app.job("a"), [app.job("b")]), "ambiguous"),
        (lambda app: app.jobs(state="failed"), "the states are"),
        (lambda app: Stoker("mysql://root:hunter2@db/x"), r"^'mysql://root:\*\*\*@db/x' is not a store URL"),
        (lambda app: Stoker(""), "not a store URL"),
        (lambda app: Stoker("sqlite:///a.db", dispatch="redis://x"), "only with a postgresql"),
    ],
)
def test_a_bad_declaration_fails_where_it_is_made(app, declare, cause):
    with pytest.raises(InvalidInput, match=cause):
        declare(app)


def test_a_plain_call_gets_a_stand_in_that_stores_nothing(app):
    job = app.task(handler)("a")
    job.progress(1, 2)
    job.tally("rows", 3)
    job.then(app.job("later"))
    assert (job.id, job.attempt, job.inputs, job.flow_id, job.stopping) == ("", 1, [], None, False)
    assert job.step("one", lambda: 5) == 5
    assert job.once("charge", connection=None)
