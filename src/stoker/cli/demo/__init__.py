"""`stoker demo`."""

import importlib
import os
import shlex
import shutil
import signal
import sys
import tempfile
from pathlib import Path

import click

from stoker.cli import output
from stoker.cli.common import PORT, needs_extra
from stoker.cli.output import Styled
from stoker.model.errors import InvalidInput, StokerError

PAGES = 72


@click.command("demo")
@click.argument("pdf", required=False, type=click.Path(exists=True, dir_okay=False, resolve_path=True, path_type=Path))
@click.option(
    "--pages", type=click.IntRange(1, 2000), default=PAGES, metavar="N", show_default=True, help="The most to render."
)
@click.option("--serve", is_flag=True, help="Afterwards, leave the dashboard open on the demo's jobs.")
@click.option("--port", type=PORT, default=8780, metavar="PORT", show_default=True, help="The port for --serve.")
def command(pdf: Path | None, pages: int, serve: bool, port: int) -> None:
    """Render a PDF's pages and thumbnails as jobs, kill workers on the way, and check that nothing was lost.

    It makes a PDF unless you give one, and keeps its store and pictures in a new temporary folder.
    """
    with needs_extra("the demo", "demo"):
        for library in "pypdfium2", "PIL":
            importlib.import_module(library)
    if serve:
        with needs_extra("the dashboard", "web"):
            importlib.import_module("uvicorn")
    total = _count_pages(pdf) if pdf else pages
    for number in signal.SIGTERM, signal.SIGHUP:
        signal.signal(number, signal.default_int_handler)
    root = Path(tempfile.mkdtemp(prefix="stoker-demo-")).resolve()
    _isolate(root)
    try:
        flow_id = _run(root, pdf, min(total, pages), total)
    except (KeyboardInterrupt, BrokenPipeError):
        shutil.rmtree(root, ignore_errors=True)
        raise
    _sum_up(root, min(total, pages), flow_id)
    if serve:
        from stoker.cli.demo.fleet import APP

        output.say()
        os.execv(sys.executable, [sys.executable, "-m", "stoker", "serve", APP, "--port", str(port)])


def _count_pages(pdf: Path) -> int:
    import pypdfium2  # type: ignore[import-untyped]

    try:
        with pypdfium2.PdfDocument(pdf) as document:
            return len(document)
    except (pypdfium2.PdfiumError, OSError) as error:
        raise InvalidInput(f"{pdf} can't be read as a PDF: {error} Try another, or give none.") from None


def _isolate(root: Path) -> None:
    """The user's own store and alert address must hear nothing of the demo. Only the server's keys carry over."""
    for name in list(os.environ):
        if name.startswith("STOKER_") and not name.endswith("_KEY"):
            del os.environ[name]
    os.environ["STOKER_URL"] = f"sqlite:///{root / 'stoker.db'}"


def _run(root: Path, pdf: Path | None, pages: int, total: int) -> str:
    # These need the extra, and the app reads STOKER_URL as it is imported.
    from stoker.cli.demo import evidence, fleet, sample, screen, story

    if pdf is None:
        pdf = root / "report.pdf"
        pdf.write_bytes(sample.report(pages))
    part = f"{output.count(pages, 'page')}" + (f" of {total:,} (see --pages)" if pages < total else "")
    output.say(Styled(f"Rendering {output.one_line(pdf.name)}: {part}, slowed so that you can watch.\n", bold=True))
    with fleet.Fleet(root) as workers, screen.Screen(pages) as display:
        return story.Story(evidence.Folder(root), pages, workers, display).run(pdf)


def _sum_up(root: Path, pages: int, flow_id: str) -> None:
    from stoker.cli.demo.evidence import Folder
    from stoker.cli.demo.pipeline import app

    folder = Folder(root)
    verdict = folder.judge(pages)
    dead = [output.shorten(job.error or job.task, 200) for job in app.jobs(state="dead", limit=3)]
    steps = f"steps skipped {output.count(verdict.pages_spared, 'page')}, and {verdict.pages_repeated} had to be redone"
    app.close()
    output.say("\nJudged from the files on disk:\n")
    output.fields(
        {
            "Jobs done": verdict.done,
            "Jobs lost": Styled(str(verdict.lost), "red" if verdict.lost else "green", bold=True),
            "Jobs repeated": f"{verdict.repeated} ({steps})" if verdict.repeated else 0,
        }
    )
    output.say()
    store = shlex.quote(os.environ["STOKER_URL"])
    output.fields(
        {
            "Dead letters": "; ".join(dead) or None,
            "Pictures": f"{root}/",
            "At a glance": str(folder.sheet) if folder.sheet.exists() else None,
            "The flow": f"stoker flows show {flow_id} --url {store}",
        }
    )
    if verdict.lost:
        raise StokerError(
            f"the files of {output.count(verdict.lost, 'job')} are missing; the workers' logs are in {root}"
        )
