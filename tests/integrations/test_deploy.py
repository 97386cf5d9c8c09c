"""The deployment files agree with the command line and with the time that a shutdown takes."""

import configparser
import json
import re
import shlex
from pathlib import Path

import httpx
import pytest
import yaml

from stoker.cli import main
from stoker.worker.pool import CLEAN_UP_TIME
from stoker.worker.supervisor import LAST_WRITE_TIME
from tests.support.programs import free_port
from tests.support.waiting import wait_until

DEPLOY = Path(__file__).parents[2] / "deploy"


def pods():
    documents = yaml.safe_load_all((DEPLOY / "kubernetes.yaml").read_text())
    return [one["spec"]["template"]["spec"] for one in documents if one["kind"] == "Deployment"]


def commands():
    """Each command, with the seconds that it is given to stop."""
    unit = configparser.ConfigParser()
    unit.read(DEPLOY / "stoker-worker.service")
    yield shlex.split(unit["Service"]["ExecStart"]), int(unit["Service"]["TimeoutStopSec"])
    services = yaml.safe_load((DEPLOY / "compose.yaml").read_text())["services"]
    for name in "worker", "server":
        yield services[name]["command"], int(services[name]["stop_grace_period"].removesuffix("s"))
    for pod in pods():
        (container,) = pod["containers"]
        pause = int(container["lifecycle"]["preStop"]["exec"]["command"][1]) if "lifecycle" in container else 0
        yield container["args"], pod["terminationGracePeriodSeconds"] - pause


@pytest.mark.parametrize(("words", "allowed"), list(commands()))
def test_each_command_is_valid_and_has_time_to_stop(words, allowed):
    options = main.get_command(None, words[1]).make_context(words[1], words[2:]).params
    assert options["grace"] + CLEAN_UP_TIME + LAST_WRITE_TIME < allowed


@pytest.mark.stores("sqlite")
def test_the_images_command_answers_the_pods_probes(project):
    words = json.loads(re.search(r"^CMD (.*)", (DEPLOY / "Dockerfile").read_text(), re.MULTILINE)[1])
    (container,) = pods()[0]["containers"]
    assert words[-2:] == ["--health-port", str(container["ports"][0]["containerPort"])]
    port = free_port()
    worker = project.start(*words[1:-1], port, env={"STOKER_APP": str(DEPLOY / "tasks.py")}).wait_for_log("/healthz")
    for probe in "startupProbe", "livenessProbe", "readinessProbe":
        url = f"http://127.0.0.1:{port}{container[probe]['httpGet']['path']}"
        wait_until(lambda url=url: httpx.get(url, trust_env=False, timeout=30).is_success, 60, probe)
    assert worker.stop() == 0
