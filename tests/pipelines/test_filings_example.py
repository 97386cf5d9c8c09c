import os
import subprocess
import sys
from pathlib import Path

EXAMPLE = Path(__file__).parents[2] / "examples/filings"


def test_a_pdf_goes_from_inbox_to_search_while_small_jobs_run(tmp_path):
    env = {name: value for name, value in os.environ.items() if not name.startswith("STOKER_")}
    done = subprocess.run([sys.executable, EXAMPLE / "run.py"], cwd=tmp_path, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "flow succeeded: {'chunks': 468, 'pages': 234, 'rows': 468}" in done.stdout
    assert "is in [('annual-report.pdf', 41)]" in done.stdout
    assert len(list(tmp_path.glob("filings-data/pages/*/*.png"))) == 234
    mails = (tmp_path / "filings-data/outbox.txt").read_text().splitlines()
    assert mails.index("team@example.com: annual-report.pdf can be searched: 468 chunks") > 0

    script = "from filings import app; print(len(app.roles), sum(len(role.queues) for role in app.roles.values()))"
    assert subprocess.check_output([sys.executable, "-c", script], cwd=EXAMPLE, env=env, text=True) == "4 25\n"
