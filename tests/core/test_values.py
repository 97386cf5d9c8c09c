"""The parsers that Stoker wrote itself: each gives the right value, or a clear error and nothing else."""

import contextlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stoker import InvalidInput, Retry, StokerError
from stoker.model.urls import redact
from stoker.model.values import MAX_SECONDS, parse_duration, parse_rate, printable
from stoker.store import open_store
from stoker.worker.frames import REPLIES, Logged, Unpacker, pack
from stoker.worker.settings import allowed_cpus

fuzz = settings(derandomize=True, max_examples=200, deadline=None, database=None)


def near(*pieces):
    return st.lists(st.sampled_from(pieces) | st.text(max_size=2), max_size=8).map("".join)


@pytest.mark.parametrize(
    ("text", "value"), [("90", 90), ("30s", 30), (" 2 Min ", 120), ("1h30m", 5400), (".5s", 0.5), ("250ms", 0.25)]
)
def test_durations(text, value):
    assert parse_duration(text) == value


@pytest.mark.parametrize("text", ["", "nan", "-5", "1e9", "5 parsecs", "1,5", "1h30", "1" * 99 + "s5"])
def test_bad_durations(text):
    with pytest.raises(InvalidInput, match="30s"):
        parse_duration(text)


@pytest.mark.parametrize(("text", "interval"), [("10/s", 0.1), ("120 / Minute", 0.5), ("5/10s", 2), ("0.5/s", 2)])
def test_rates(text, interval):
    assert parse_rate(text) == interval


@fuzz
@given(near("0", "1", "9" * 15, ".", "/", "s", "m", "d", " ", "-", "e"))
def test_fuzzed_durations_and_rates(text):
    for parse in parse_duration, parse_rate:
        with contextlib.suppress(InvalidInput):
            assert 0 <= parse(text) <= MAX_SECONDS


@fuzz
@given(
    st.sampled_from(["postgresql", "redis", "rediss", "redis+sentinel", "redis+cluster", "sqlite", "mysql"]),
    near("@", "/", ":", "%", "#", "?", "[", "]", "a"),
    near("host", ":", "/", "1", "99999", ",", "?", "=", "[", "]", "%", "&", "db"),
)
def test_fuzzed_urls_never_show_their_password(scheme, noise, rest):
    url = f"{scheme}://user:SECRET{noise}SECRET@{rest}"
    try:
        shown = open_store(url).label
    except StokerError as error:
        shown = str(error)
    assert "SECRET" not in (shown + redact(url)).upper()


@fuzz
@given(st.lists(st.text(max_size=300), max_size=6), st.integers(1, 50))
def test_frames_survive_any_split(texts, size):
    frames = [Logged(number, text) for number, text in enumerate(texts)]
    data, unpacker = b"".join(map(pack, frames)), Unpacker(REPLIES)
    assert [frame for at in range(0, len(data), size) for frame in unpacker.feed(data[at : at + size])] == frames


def test_printable_spells_out_controls_and_keeps_both_ends():
    assert printable("a\x00\x1b[31m\udc80\n\té") == "a\\x00\\x1b[31m\\udc80\n\té"
    assert printable("a" * 50 + "z" * 50, 10) == "aaaaa [... 90 characters cut ...] zzzzz"


def test_exponential_waits_stay_capped():
    delays = Retry.exponential(attempts=1100, first=1, cap=60).delays
    assert (len(delays), delays[:3], set(delays[6:])) == (1099, (1, 2, 4), {60})


def test_a_cgroups_quota_limits_the_processes(tmp_path):
    (tmp_path / "pod/app").mkdir(parents=True)
    (tmp_path / "own").write_text("0::/pod/app\n")
    (tmp_path / "pod/app/cpu.max").write_text("max 100000\n")
    assert allowed_cpus(tmp_path, tmp_path / "own") == allowed_cpus(tmp_path / "none", tmp_path / "none")
    (tmp_path / "pod/cpu.max").write_text("50000 100000\n")
    assert allowed_cpus(tmp_path, tmp_path / "own") == 1
