"""What the soak's workers run."""

import logging
import random

from stoker import Fail, Limit, Retry, Stoker, current_job

KEEP = 10

app = Stoker(keep=KEEP)
log = logging.getLogger("soak")


@app.task(name="plain")
def plain(number: int = 0):
    log.info("working on %d", number)
    current_job().progress(1, 1)
    return number


@app.task(name="quick")
async def quick(number: int = 0):
    return number


@app.task(name="large")
def large(number: int = 0):
    return random.Random(number).randbytes(25_000).hex()  # so that the store can't compress it away


@app.task(name="flaky", retry=Retry([0.5]))
async def flaky(number: int = 0):
    if current_job().attempt == 1:
        raise ValueError(f"{number} fails once")


@app.task(name="doomed")
async def doomed(number: int = 0):
    raise Fail(f"{number} can't be done")


@app.task(name="limited", limit=Limit(concurrency=1, rate="50/s", per="number"))
async def limited(number: int = 0):
    return number


app.schedule("often", quick.job(), every=2)
