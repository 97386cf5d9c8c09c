"""Finds the programs that tests run, and installs missing ones into `.servers/`, which needs no root.

`python -m tests.support.programs` installs them all.
"""

import fcntl
import os
import platform
import re
import shlex
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

SERVERS = Path(__file__).resolve().parents[2] / ".servers"

CONDA = {"postgres": "postgresql", "redis-server": "redis-server", "valkey-server": "valkey-server"}
# The package, and where the program lies in it.
DEBIAN = {
    "postgres": ("postgresql", "usr/lib/postgresql/*/bin/postgres"),
    "pgbouncer": ("pgbouncer", "usr/sbin/pgbouncer"),
    "redis-server": ("redis-server", "usr/bin/redis-server"),
    "valkey-server": ("valkey-server", "usr/bin/valkey-server"),
    "chromium": ("chromium", "usr/lib/chromium/chromium"),
}


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def find_program(name):
    """The program's path, as a string."""
    return _look_for(name) or _install(name)


def _look_for(name):
    folders = [
        *os.get_exec_path(),
        "/usr/sbin",
        *sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True),
        SERVERS / "bin",
    ]
    return shutil.which(name, path=os.pathsep.join(map(str, folders)))


def _install(name):
    (SERVERS / "bin").mkdir(parents=True, exist_ok=True)
    with open(SERVERS / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if found := _look_for(name):
            return found
        problems = []
        for installer in (_from_conda, _from_debian) if name in CONDA else (_from_debian,):
            try:
                installer(name)
                return str(SERVERS / "bin" / name)
            except (RuntimeError, FileNotFoundError) as error:
                problems.append(str(error))
        raise RuntimeError("\n".join([f"could not install {name}; put it on PATH", *problems]))


def _run(*command, cwd=None):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{shlex.join(map(str, command))} failed:\n{done.stderr[-400:]}")
    return done.stdout


def _from_conda(name):
    conda = shutil.which("micromamba") or "conda"
    # A prefix each, because Valkey's package has a redis-server too.
    prefix = SERVERS / name
    shutil.rmtree(prefix, ignore_errors=True)
    _run(conda, "create", "--yes", "--prefix", prefix, "--override-channels", "--channel", "conda-forge", CONDA[name])
    _publish(name, prefix / "bin" / name)


def _from_debian(name):
    """Unpacks the package and whatever it lacks. Installing it would need root and start a service."""
    package, pattern = DEBIAN[name]
    root = SERVERS / name
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "lists/partial").mkdir(parents=True)
        apt = ("apt-get", "-o", f"Dir::State::Lists={scratch}/lists", "-o", f"Dir::Cache={scratch}")
        _run(*apt, "update")
        if not _run("apt-cache", *apt[1:], "search", "--names-only", f"^{package}$"):
            apt += ("-o", f"Dir::Etc::SourceList={_with_backports(apt, scratch)}")
            _run(*apt, "update")
        plan = _run(*apt, "install", "--simulate", "--no-install-recommends", package)
        _run(*apt, "download", package, *re.findall(r"^Inst (\S+)", plan, re.MULTILINE), cwd=scratch)
        for archive in Path(scratch).glob("*.deb"):
            _run("dpkg", "--extract", archive, root)
    libraries = [*root.glob("usr/lib/*-linux-*"), *root.glob("lib/*-linux-*"), *root.glob("usr/lib/*/pulseaudio")]
    _publish(name, max(root.glob(pattern)), f"export LD_LIBRARY_PATH={shlex.quote(':'.join(map(str, libraries)))}")


def _with_backports(apt, scratch):
    """A private copy of the main list of sources, plus the backports of the mirror that serves this release."""
    release = platform.freedesktop_os_release().get("VERSION_CODENAME", "")
    mirrors = _run(*apt, "indextargets", "--format", "$(REPO_URI)", f"Codename: {release}", "Component: main").split()
    if not mirrors:
        raise RuntimeError("apt has no source for this release, so its backports can't be found")
    main_list, private = Path("/etc/apt/sources.list"), Path(scratch, "sources.list")
    configured = main_list.read_text() if main_list.exists() else ""
    private.write_text(f"{configured}\ndeb {mirrors[0]} {release}-backports main\n")
    return private


def _publish(name, program, setup=""):
    """Puts a launcher in `.servers/bin`, last of all, so that nobody finds half an installation."""
    for each in ("initdb", name) if name == "postgres" else (name,):
        draft = SERVERS / "bin" / f".{each}"
        draft.write_text(f'#!/bin/sh\n{setup}\nexec {shlex.quote(str(program.with_name(each)))} "$@"\n')
        draft.chmod(0o755)
        draft.replace(draft.with_name(each))


def main():
    missing = False
    for name in DEBIAN:
        try:
            print(find_program(name))
        except RuntimeError as error:
            print(error, file=sys.stderr)
            missing = True
    return missing


if __name__ == "__main__":
    sys.exit(main())
