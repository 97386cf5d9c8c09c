"""The app that workers and gateways load. BENCH_APP holds the arguments of `declare`, as JSON."""

import json
import os

from benchmarks.tasks import declare
from stoker import Stoker

app = declare(Stoker(), **json.loads(os.environ["BENCH_APP"]))
