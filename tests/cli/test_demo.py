import re
import signal
import urllib.request

import httpx
import psutil
import pytest
from PIL import Image

from stoker.cli.demo import sample
from stoker.cli.demo.evidence import Folder
from tests.support.programs import free_port
from tests.support.waiting import wait_until

pytestmark = pytest.mark.stores("sqlite")


def start(project, *words):
    """Its temporary folder lands in the project's, and STOKER_URL names the project's store."""
    return project.start("demo", *words, env={"TMPDIR": str(project.folder)})


def folder_of(project):
    (folder,) = project.folder.glob("stoker-demo-*")
    return folder


def gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_the_demo_loses_nothing_and_then_serves_its_jobs(project):
    port = free_port()
    demo = start(project, "--serve", "--port", port).wait_for_log("The flow", 100)
    for event in "SIGKILL", "SIGTERM", "exited 0", "resumed from their last saved steps", "malformed.pdf is not":
        assert event in demo.log
    assert re.search(r"Jobs done +86\nJobs lost +0\nJobs repeated +[1-9]", demo.log)
    assert "\x1b" not in demo.log and not (project.folder / "jobs.db").exists()
    folder = folder_of(project)
    assert str(folder) in demo.log
    pictures = set()
    for path in folder.glob("thumbnails/*.png"):
        with Image.open(path) as image:
            pictures.add(image.tobytes())
    assert len(pictures) == len(list(folder.glob("pages/*.png"))) == 72

    def ready():
        try:
            with urllib.request.urlopen(f"http://127.0.0.1:{port}/readyz", timeout=5) as answer:
                return answer.status == 200
        except OSError:
            return False

    wait_until(ready, 60, "the server")
    assert not demo.descendants()
    key = re.search(rf"http://127.0.0.1:{port}/login#key=(\S+)", demo.log)[1]
    with httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=60, trust_env=False) as browser:
        assert browser.post("/login", data={"key": key}).status_code == 303
        assert "malformed.pdf" in browser.get("/dead").text


def test_a_damaged_picture_fails_the_demo(project):
    (project.folder / "my own.pdf").write_bytes(sample.report(30))
    demo = start(project, "my own.pdf", "--pages", 24).wait_for_log("Enqueued")
    folder = Folder(folder_of(project))
    wait_until(lambda: ("passed", "1") in [entry[:2] for entry in folder.entries()], 60, "the first page's step")
    folder.page(1).write_bytes(folder.page(1).read_bytes()[:1000])
    assert demo.wait(100) == 1
    # The queue holds that page's job as a success. Its thumbnail and the contact sheet can't be made.
    assert "24 pages of 30" in demo.log and re.search(r"Jobs done +27\nJobs lost +3\n", demo.log)


def test_an_interrupt_leaves_nothing_behind(project):
    demo = start(project).wait_for_log("SIGKILL")
    started = demo.descendants()
    demo.signal(signal.SIGINT)
    assert demo.wait() == 130 and started
    wait_until(lambda: all(map(gone, started)), 30, "its processes to end")
    assert not list(project.folder.glob("stoker-demo-*")) and "Traceback" not in demo.log


def test_an_unreadable_pdf_is_refused_at_once(cli, tmp_path):
    (tmp_path / "notes.pdf").write_text("not a PDF")
    assert "can't be read as a PDF" in cli.error("demo", tmp_path / "notes.pdf")
    assert "does not exist" in cli.error("demo", tmp_path / "missing.pdf")
