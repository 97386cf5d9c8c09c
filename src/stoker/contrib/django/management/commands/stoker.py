"""`manage.py stoker ...` is the `stoker` command, with the project as its app."""

import argparse
import os
import subprocess
import sys
from collections.abc import Sequence
from typing import Any

from django.conf import settings
from django.core.management.base import BaseCommand, CommandError, CommandParser

from stoker.contrib.django import PATH_VARIABLE


class Command(BaseCommand):
    help = "Runs a Stoker command, such as `worker`, `serve` or `jobs`, on this project."
    requires_system_checks = ()

    def run_from_argv(self, argv: list[str]) -> None:
        """Replaces this process, so that a worker's supervisor gets the signals and holds none of the project."""
        applied = argparse.ArgumentParser(add_help=False, allow_abbrev=False)  # manage.py has acted on these
        applied.add_argument("--settings")
        applied.add_argument("--pythonpath")
        words = applied.parse_known_args(argv[2:])[1]
        if words[:1] in (["worker"], ["dev"]):
            try:
                self.check()
            except CommandError as error:
                sys.exit(str(error))
        sys.stdout.flush()
        os.execve(sys.executable, _command(words), _environment())

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("args", nargs=argparse.REMAINDER, help="See `manage.py stoker --help`.")

    def handle(self, *args: str, **options: Any) -> None:
        """For `call_command`, whose caller expects to go on afterwards."""
        done = subprocess.run(_command(args), env=_environment(), capture_output=True, text=True)
        self.stdout.write(done.stdout, ending="")
        if done.returncode:
            raise CommandError(done.stderr.strip(), returncode=done.returncode)
        self.stderr.write(done.stderr, ending="")


def _command(words: Sequence[str]) -> list[str]:
    return [sys.executable, "-P", "-m", "stoker", *words]


def _environment() -> dict[str, str]:
    from stoker.contrib.django.project import under_test

    if under_test():
        raise CommandError("a stoker command would use the real store and database; in tests, use a Harness")
    return os.environ | {
        "STOKER_APP": "stoker.contrib.django.entry:app",
        "DJANGO_SETTINGS_MODULE": settings.SETTINGS_MODULE or "",
        PATH_VARIABLE: os.pathsep.join(map(os.path.abspath, sys.path)),
    }
