"""The wheel and the sdist."""

import email
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest
from packaging.requirements import Requirement

ROOT = Path(__file__).parents[2]


def test_the_sdist_and_the_wheel_made_from_it_hold_every_file(tmp_path):
    command = [sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path, ROOT]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    source = ROOT / "src"
    files = {
        path.relative_to(source).as_posix()
        for path in source.rglob("*")
        if path.is_file() and "__pycache__" not in path.parts and not path.name.startswith(".")
    }
    assert {".py", ".typed", ".sql", ".lua", ".html", ".css", ".js"} <= {Path(name).suffix for name in files}
    with tarfile.open(next(tmp_path.glob("*.tar.gz"))) as sdist:
        packed = {name.partition("/")[2] for name in sdist.getnames()}
    assert {f"src/{name}" for name in files} | {"LICENSE", "README.md", "deploy/Dockerfile"} <= packed
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        assert {name for name in wheel.namelist() if ".dist-info/" not in name} == files
        metadata = next(name for name in wheel.namelist() if name.endswith("/METADATA"))
        needs = map(Requirement, email.message_from_bytes(wheel.read(metadata)).get_all("Requires-Dist"))
    assert {need.name for need in needs if not need.marker} == {"click", "cronsim", "msgspec", "psutil", "rich"}


@pytest.mark.parametrize(
    ("library", "code", "extra"),
    [
        ("psycopg", "stoker.Stoker('postgresql://db/jobs')", "postgres"),
        ("hiredis", "stoker.Stoker('redis://cache')", "redis"),
        ("opentelemetry", "import stoker.contrib.opentelemetry", "otel"),
        ("django", "import stoker.contrib.django", "django"),
    ],
)
def test_a_missing_extra_is_named(library, code, extra):
    code = f"import sys; sys.modules[{library!r}] = None; import stoker; {code}"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert f"needs the '{extra}' extra" in done.stderr.splitlines()[-1]
