"""Drops a 234-page PDF in the inbox, starts one worker, and keeps small jobs coming until the PDF can be searched."""

import subprocess
import sys
import time
from pathlib import Path

from filings import DATA, app, click, email, search

from stoker.cli.demo.sample import report


def main() -> None:
    (DATA / "inbox").mkdir(parents=True, exist_ok=True)
    (DATA / "inbox/annual-report.pdf").write_bytes(report(234))
    seen = DATA / "inbox/annual-report.seen"
    command = ["-m", "stoker", "worker", str(Path(__file__).with_name("filings.py")), "--log-level", "warning"]
    with subprocess.Popen([sys.executable, *command]) as worker:
        try:
            small = []
            while not (flow := seen.exists() and seen.read_text()) or app.get_flow(flow).state == "running":
                if worker.poll() is not None:
                    sys.exit("the worker has stopped")
                small += [email.enqueue("reader@example.com", "Your digest"), click.enqueue("/pricing")]
                time.sleep(0.05)
            for handle in small:
                handle.result(timeout=60)
        finally:
            worker.terminate()
    done = app.get_flow(flow)
    print(f"flow {done.state}: {dict(sorted(done.tallies.items()))}")
    print(f"{len(small)} mails and clicks ran meanwhile")
    print(f"'Page 41 of 234' is in {search('Page 41 of 234')}")
    sys.exit(done.state != "succeeded")


if __name__ == "__main__":
    main()
