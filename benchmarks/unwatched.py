"""The `stoker` command with a worker's alerts and metrics taken out, to show what they cost."""

from stoker.cli import main
from stoker.worker import supervisor


class NoWatch:
    busy = False

    def __init__(self, _supervisor):
        """Starts no thread and counts no job."""

    def close(self):
        """Has nothing to flush."""


if __name__ == "__main__":
    assert supervisor.Watch, "replacing a name that the supervisor no longer has would switch nothing off"
    supervisor.Watch = NoWatch
    main()
