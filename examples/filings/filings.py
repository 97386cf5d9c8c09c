"""A document service with 25 queues in four roles. Heavy rendering never holds up mail or clicks.

A schedule wakes `prepare`, which builds a flow for each PDF in the inbox: render, extract, chunk, index, announce.
"""

import logging
import os
import sqlite3
from contextlib import closing
from pathlib import Path

import pypdfium2

from stoker import Fail, Limit, Stoker, chain, current_job, group

DATA = Path(os.environ.get("FILINGS_DATA", "filings-data")).absolute()
PAGES_PER_JOB = 20
WORDS_PER_CHUNK = 60

app = Stoker(os.environ.get("STOKER_URL") or f"sqlite:///{DATA}/jobs.db")

app.role("media", queues=["render", "thumbnails", "ocr", "convert", "archive"], processes=2)
app.role("search", queues=["extract", "chunk", "index", "reindex", "suggest", "export"], processes=1)
app.role("messages", queues=["email", "digest", "sms", "push", "chat", "invites", "receipts"])
app.role("house", queues=["prepare", "clicks", "views", "audit", "billing", "reports", "cleanup"], processes=1)
app.queue("index", limit=Limit(concurrency=1))
app.queue("email", limit=Limit(rate="200/s"), max_size=100_000)


def database() -> closing[sqlite3.Connection]:
    connection = sqlite3.connect(DATA / "filings.db", timeout=30)
    connection.execute("CREATE VIRTUAL TABLE IF NOT EXISTS chunks USING fts5(filing UNINDEXED, page UNINDEXED, text)")
    return closing(connection)


def open_pdf(name: str) -> pypdfium2.PdfDocument:
    try:
        return pypdfium2.PdfDocument(DATA / "inbox" / name)
    except pypdfium2.PdfiumError as error:
        raise Fail(f"{name} is not a readable PDF") from error


@app.task(queue="prepare")
def prepare() -> list[str]:
    """The key makes a second look at the same file harmless, even if this job dies before it has noted the first."""
    started = []
    for path in sorted((DATA / "inbox").glob("*.pdf")):
        seen = path.with_suffix(".seen")
        if not seen.exists():
            name = path.name
            flow = chain(render.job(name), extract.job(name), index.job(name), announce.job(name), key=name)
            started.append(app.enqueue(flow).id)
            seen.write_text(started[-1])
    return started


app.schedule("inbox", prepare.job(), every=2)


@app.task(queue="render", timeout=1800)
def render(name: str) -> int:
    job, folder = current_job(), DATA / "pages" / name
    folder.mkdir(parents=True, exist_ok=True)

    def render_page(number: int) -> None:
        document[number - 1].render(scale=0.5).to_pil().save(folder / f"{number}.png", compress_level=1)
        job.tally("pages")

    with open_pdf(name) as document:
        for number in range(1, len(document) + 1):
            job.step(f"page-{number}", render_page, number)  # a later attempt resumes here
            job.progress(number, len(document), "rendering")
        return len(document)


@app.task(queue="extract")
def extract(name: str) -> None:
    """Only now is the number of pages known, so the fan-out happens at run time."""
    job = current_job()
    (pages,) = job.inputs
    firsts = range(1, pages + 1, PAGES_PER_JOB)
    job.then(group(chunk.job(name, first, min(pages, first + PAGES_PER_JOB - 1)) for first in firsts))


@app.task(queue="chunk")
def chunk(name: str, first: int, last: int) -> list[tuple[int, str]]:
    chunks = []
    with open_pdf(name) as document:
        for number in range(first, last + 1):
            words = document[number - 1].get_textpage().get_text_bounded().split()
            starts = range(0, len(words), WORDS_PER_CHUNK)
            chunks += [(number, " ".join(words[start : start + WORDS_PER_CHUNK])) for start in starts]
    current_job().tally("chunks", len(chunks))
    return chunks


@app.task(queue="index", expect=lambda rows: rows > 0)
def index(name: str) -> int:
    """Replaces the filing's rows in one transaction, so that a repeat changes nothing."""
    rows = [(name, page, text) for chunks in current_job().inputs for page, text in chunks]
    with database() as connection, connection:
        connection.execute("DELETE FROM chunks WHERE filing = ?", [name])
        connection.executemany("INSERT INTO chunks VALUES (?, ?, ?)", rows)
    current_job().tally("rows", len(rows))
    return len(rows)


@app.task(queue="email")
async def announce(name: str) -> None:
    (rows,) = await current_job().ainputs()
    await email("team@example.com", f"{name} can be searched: {rows} chunks")


@app.task(queue="email")
async def email(to: str, subject: str) -> None:
    """Stands in for a mail service by writing to a file."""
    with open(DATA / "outbox.txt", "a") as outbox:
        outbox.write(f"{to}: {subject}\n")


@app.task(queue="clicks")
async def click(link: str) -> None:
    logging.debug("someone followed %s", link)
    current_job().tally("clicks")


def search(words: str) -> list[tuple[str, int]]:
    with database() as connection:
        phrase = '"' + words.replace('"', '""') + '"'
        return connection.execute("SELECT DISTINCT filing, page FROM chunks WHERE chunks MATCH ?", [phrase]).fetchall()
