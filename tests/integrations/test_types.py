"""What mypy and pyright make of a user's code."""

import json
import re
import subprocess
import sys

import pytest

SAMPLE = """\
from datetime import datetime
from typing import assert_type

from stoker import Handle, Retry, Stoker, chain, current_job

app = Stoker()


@app.task
def resize(path: str, width: int = 800) -> str:
    return path


@app.task(queue="net", retry=Retry(delays=[1]))
async def fetch(url: str) -> list[datetime]:
    return []


assert_type(resize("a"), str)
assert_type(resize.enqueue("a", width=2).result(), str)
assert_type(fetch.enqueue("u").result(timeout=1), list[datetime])
assert_type(app.enqueue(resize.job("a").options(delay=5)), Handle[str])
assert_type(app.enqueue_many([resize.job("a")])[0].result(), str)
assert_type(current_job().step("one", len, "abc"), int)
app.enqueue(chain(resize.job("a"), fetch.job("u")))


async def main() -> None:
    assert_type(await fetch("u"), list[datetime])
    assert_type(await (await resize.aenqueue("a")).aresult(), str)
    assert_type((await app.aget("id")).task, str)
    await fetch.aenqueue(1)  # wrong


resize.enqueue(1)  # wrong
resize.enqueue()  # wrong
resize.enqueue("a", height=2)  # wrong
resize.job("a", width="2")  # wrong
fetch.job(url=None)  # wrong
resize.job("a").options(delay="5")  # wrong
count: int = resize.enqueue("a").result()  # wrong
app.task(queue=5)  # wrong
"""


def mypy(folder):
    output = run(folder, "mypy", "--strict", "--cache-dir", "/dev/null", "sample.py")
    return {int(line) for line in re.findall(r"^sample.py:(\d+): error", output, re.MULTILINE)}, output


def pyright(folder):
    # With --outputjson, its wrapper doesn't look online for a newer release.
    output = run(folder, "pyright", "--outputjson", "--pythonpath", sys.executable, "sample.py")
    found = json.loads(output)["generalDiagnostics"]
    return {one["range"]["start"]["line"] + 1 for one in found if one["severity"] == "error"}, output


def run(folder, *words):
    return subprocess.run([sys.executable, "-m", *words], cwd=folder, capture_output=True, text=True).stdout


@pytest.mark.timeout(300)
@pytest.mark.parametrize("checker", [mypy, pyright])
def test_exactly_the_wrong_lines_are_flagged(tmp_path, checker):
    (tmp_path / "sample.py").write_text(SAMPLE)
    flagged, output = checker(tmp_path)
    assert flagged == {number for number, line in enumerate(SAMPLE.splitlines(), 1) if "# wrong" in line}, output
