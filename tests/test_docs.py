"""The code in the README and the manual runs, and their links lead somewhere."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("examples/*/README.md")])


def blocks(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def clean_env(**more):
    return {name: value for name, value in os.environ.items() if not name.startswith("STOKER_")} | more


@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page) and page.parent != ROOT], ids=lambda page: page.name
)
def test_a_pages_code_runs(page, tmp_path):
    source = "\n".join(blocks(page))
    (tmp_path / "page.py").write_text(source)
    command = ["-m", "pytest", "-q", "page.py"] if "\ndef test_" in source else ["page.py"]
    env = clean_env(STOKER_URL=f"sqlite:///{tmp_path}/jobs.db")
    done = subprocess.run([sys.executable, *command], cwd=tmp_path, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_readmes_first_screen_gets_a_job_running(tmp_path):
    (tmp_path / "tasks.py").write_text(blocks(ROOT / "README.md")[0])
    with subprocess.Popen(
        [Path(sys.executable).with_name("stoker"), "worker", "tasks.py"], cwd=tmp_path, env=clean_env()
    ) as worker:
        try:
            said = subprocess.check_output([sys.executable, "tasks.py"], cwd=tmp_path, env=clean_env(), text=True)
        finally:
            worker.terminate()
    assert (said, worker.returncode) == ("Hello, world\n", 0)


def test_links_lead_somewhere():
    links = [(page, link) for page in PAGES for link in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())]
    assert links
    assert [f"{page.name}: {link}" for page, link in links if not (page.parent / link).exists()] == []
