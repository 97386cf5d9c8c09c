"""The benchmarks run, and their arithmetic is right. Nothing here judges speed."""

import re
import subprocess
import sys

import pytest

from benchmarks import ROOT, figures
from benchmarks.__main__ import main
from benchmarks.cases import CASES, Case
from benchmarks.evidence import Start


def test_a_tiny_run_prints_a_figure_for_each_case():
    cases = ["enqueue", "watch", "views"]
    command = [sys.executable, "-m", "benchmarks", *cases, "--store", "sqlite", "--scale", "0.001"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert set(re.findall(r"^sqlite +(\S+) .*(?:per_s|_ms)=\d", done.stdout, re.MULTILINE)) == set(cases)


def test_a_failed_case_is_reported_and_the_run_goes_on(monkeypatch, capsys):
    monkeypatch.setitem(CASES, "broken", Case(lambda bench: 1 / 0))
    monkeypatch.setitem(CASES, "sound", Case(lambda bench: bench.report("label", per_s=1234.5678)))
    assert main(["broken", "sound", "--store", "sqlite"]) == 1
    printed = capsys.readouterr().out
    assert "FAILED: ZeroDivisionError" in printed
    assert "per_s=1,235" in printed
    assert printed.endswith("failed: broken on sqlite\n")


def test_figures():
    slow_then_steady = [Start(0, 0, -50)] + [Start(n, n / 4 - n / 1000, n / 4) for n in range(1, 11)]
    assert figures.rate(slow_then_steady) == 4
    assert figures.latency(slow_then_steady[1:]) == pytest.approx({"p50_ms": 5, "p99_ms": 10})
    assert figures.worst_excess([0, 1, 2, 3], allowed=1) == 1
    assert figures.worst_excess([0, 60, 60, 60, 61], allowed=1) == 3  # a quiet spell earns no credit
