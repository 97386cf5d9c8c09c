from datetime import UTC, datetime, timedelta

import pytest

from stoker import InvalidInput
from stoker.cli import output
from stoker.cli.common import parse_size
from stoker.cli.times import parse_deadline, parse_time


@pytest.mark.parametrize(
    "text",
    [
        "2030-03-25T14:00:00Z",
        "2030-03-25t14:00z",
        " 2030-03-25 15:00+01:00 ",
        "2030-03-25 15:00 +0100",
        "2030-03-25 09:00 \u221205",
        "2030-03-25 19:30 UTC+5:30",
        "2030-03-25 14:00:00.000 UTC",
        "2030-03-25T15:00 Europe/Berlin",
        "2030-03-25T15:00+01:00[Europe/Berlin]",
        "2030/3/25 10:00 america/new_york",
        "2030-03-25 11:00 America/Argentina/Buenos_Aires",
        "2030-03-25 17:00 Etc/GMT-3",
        "25.03.2030 14:00 GMT",
        "25/03/2030 14:00 UTC",
        "3/25/2030 2:00\u202fPM UTC",
        "25 March 2030 at 2pm UTC",
        "25-Mar-2030 14:00 UTC",
        "Monday, March 25th, 2030, 2 p.m. UTC",
        "Mon, 25 Mar 2030 15:00:00 +0100",
        "Mon Mar 25 14:00:00 UTC 2030",
        "Mon Mar 25 2030 15:00:00 GMT+0100 (Central European Standard Time)",
        "20300325T140000Z",
        "@1900677600",
    ],
)
def test_a_time_is_read_as_people_type_it(text):
    assert parse_time(text) == datetime(2030, 3, 25, 14, tzinfo=UTC)


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("2030-03-25 14:00", "no time zone"),
        ("2030-03-25T14:00:00", "no time zone"),
        ("2030-03-25", "no time of day"),
        ("01/02/2030 14:00 UTC", "2030-01-02 or 2030-02-01"),
        ("25/03/30 14:00 UTC", "four-digit year"),
        ("14:00 UTC", "no date"),
        ("2030-03-25 14:00 CST", "abbreviation"),
        ("2030-03-25 14:00 Europe/Berlim", "no known time zone"),
        ("2030-03-31 02:30 Europe/Berlin", "doesn't exist"),
        ("2030-10-27 02:30 Europe/Berlin", "comes twice"),
        ("Friday 25 March 2030 14:00 UTC", "is a Monday"),
        ("2030-02-30 14:00 UTC", "not a date"),
        ("2030-03-25 25:00 UTC", "not a date"),
        ("2030-03-25 14:00 pm UTC", "not a date"),
        ("2030-03-25 14:00 UTC or so", "not a date"),
        ("@999999999999999", "not a date"),
        ("", "no time of day"),
    ],
)
def test_an_unclear_time_is_refused_with_the_reason(text, reason):
    with pytest.raises(InvalidInput, match=reason):
        parse_time(text)


def test_midnight_noon_and_tomorrow():
    assert parse_time("2030-03-25 12am UTC").hour == 0
    assert parse_time("2030-03-25 12:30 pm UTC").hour == 12
    assert (
        timedelta(0)
        < parse_time("tomorrow 0:00 Asia/Tokyo") - datetime.now(UTC) + timedelta(minutes=1)
        <= timedelta(days=1, minutes=1)
    )


def test_a_deadline_is_a_duration_or_a_time():
    assert parse_deadline("1h30m") == 5400
    assert parse_deadline("2030-03-25T14:00Z") == parse_deadline("20300325T140000Z") == parse_deadline("@1900677600")


def test_sizes():
    assert [parse_size(text) for text in ("512M", "512 mb", "0.5GiB", str(2**29))] == [2**29] * 4
    for text in "512", "-1G", "1,5G", "lots":
        with pytest.raises(InvalidInput, match="512M"):
            parse_size(text)


def test_spans():
    spans = [output.span(seconds) for seconds in (0.04, 2.54, 59.7, 200, 3600, 187200)]
    assert spans == ["40ms", "2.5s", "1m", "3m20s", "1h", "2d4h"]


def test_columns_line_up_in_any_script(capsys):
    output.table(["name", "jobs"], [("日本", 1200), ("a\nb", 5)])
    assert capsys.readouterr().out == "NAME   JOBS\n日本  1,200\na\\nb      5\n"
