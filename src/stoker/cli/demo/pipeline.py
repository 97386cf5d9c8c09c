"""The demo's app: a flow that renders a PDF's pages, makes a thumbnail of each, and lays them out on one sheet.

Workers run it in the demo's folder.
"""

import logging
import math
import time
from collections.abc import Iterator
from pathlib import Path

import pypdfium2  # type: ignore[import-untyped]
from PIL import Image

from stoker import Fail, FlowSpec, JobContext, Retry, Stoker, chain, current_job, group
from stoker.cli.demo.evidence import Folder, batches

PAGE_SIDE = 1400
THUMBNAIL_SIDE = 160

app = Stoker()
app.role("heavy", ["pages"], processes=2)
app.role("light", ["documents", "thumbnails"], processes=1)
folder = Folder(Path())
log = logging.getLogger("demo")
ONCE_MORE = Retry(delays=[1])


@app.middleware
def keep_journal(job: JobContext) -> Iterator[None]:
    folder.record("began", job.id)
    yield


def pipeline(pdf: str, pages: int) -> FlowSpec:
    return chain(split.job(pdf, pages), contact_sheet.job())


@app.task(name="demo.split", queue="documents", retry=ONCE_MORE)
def split(pdf: str, most: int) -> int:
    try:
        with pypdfium2.PdfDocument(pdf) as document:
            pages = min(len(document), most)
    except pypdfium2.PdfiumError as error:
        raise Fail(f"{Path(pdf).name} is not a readable PDF") from error
    folder.page_count.write_text(f"{pages}\n")
    # Rendering is too quick to watch, or to catch with a signal, so each page also waits a moment.
    pause = round(min(1.5, 20 / pages), 3)
    current_job().then(
        group(
            chain(render.job(pdf, batch[0], batch[-1], pause), group(thumbnail.job(number) for number in batch))
            for batch in batches(pages)
        )
    )
    return pages


@app.task(name="demo.render", queue="pages", retry=ONCE_MORE)
def render(pdf: str, first: int, last: int, pause: float) -> None:
    job = current_job()
    folder.record("opened", job.id)
    with pypdfium2.PdfDocument(pdf) as document:
        for number in range(first, last + 1):
            job.step(f"page-{number}", _render_page, document, number, pause)
            folder.record("passed", number)
            job.progress(number - first + 1, last - first + 1, "pages")
    folder.record("closed", job.id)


def _render_page(document: pypdfium2.PdfDocument, number: int, pause: float) -> None:
    time.sleep(pause)
    page = document[number - 1]
    _save(page.render(scale=PAGE_SIDE / max(page.get_size())).to_pil(), folder.page(number))
    folder.record("rendered", number)
    current_job().tally("pages")
    log.info("rendered page %d", number)


@app.task(name="demo.thumbnail", queue="thumbnails", retry=ONCE_MORE)
def thumbnail(page: int) -> int:
    with Image.open(folder.page(page)) as image:
        image.thumbnail((THUMBNAIL_SIDE, THUMBNAIL_SIDE))
        _save(image, folder.thumbnail(page))
    folder.record("shrunk", page)
    current_job().tally("thumbnails")
    return page


@app.task(name="demo.contact_sheet", queue="documents", retry=ONCE_MORE)
def contact_sheet() -> str:
    pictures = []
    for page in current_job().inputs:
        with Image.open(folder.thumbnail(page)) as image:
            pictures.append(image.copy())
    width, height = (max(picture.size[side] for picture in pictures) + 8 for side in (0, 1))
    columns = min(len(pictures), 12)
    sheet = Image.new("RGB", (columns * width + 8, math.ceil(len(pictures) / columns) * height + 8), "#30343b")
    for index, picture in enumerate(pictures):
        sheet.paste(picture, (index % columns * width + 8, index // columns * height + 8))
    _save(sheet, folder.sheet)
    return folder.sheet.name


def _save(image: Image.Image, path: Path) -> None:
    """A kill never leaves half a picture under the final name."""
    path.parent.mkdir(exist_ok=True)
    draft = path.with_suffix(".part")
    image.save(draft, "PNG", compress_level=1)
    draft.replace(path)
