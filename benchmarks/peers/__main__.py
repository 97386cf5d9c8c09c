"""Installs the peers at fixed versions. It needs npm."""

import shutil
import subprocess
import sys

from benchmarks.peers import FOLDER, PYTHON

FROM_PIP = [
    "huey==3.6.1",
    "pgqueuer==1.6.0",
    "asyncpg==0.32.0",
    "taskiq==0.13.0",
    "taskiq-redis==1.2.4",
    "redis[hiredis]==8.2.1",
    "uvloop==0.24.0",
]
FROM_NPM = ["bullmq@6.9.0", "ioredis@6.2.0", "graphile-worker@0.17.3"]

if __name__ == "__main__":
    if not shutil.which("npm"):
        sys.exit("BullMQ and Graphile Worker need Node.js and npm; install them first")
    FOLDER.mkdir(parents=True, exist_ok=True)
    subprocess.run(["npm", "install", "--save-exact", "--prefix", FOLDER, *FROM_NPM], check=True)
    subprocess.run([sys.executable, "-m", "venv", FOLDER / "py"], check=True)
    subprocess.run([PYTHON, "-m", "pip", "install", "--quiet", *FROM_PIP], check=True)
    print(f"The peers are in {FOLDER}.")
