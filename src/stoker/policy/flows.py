"""What a flow's records mean: when a stage may start, and what a failure does to the stages after it.

A flow, and each stage of each chain in it, counts the jobs under it. A chain has a cursor at the first stage that isn't
over. Waiting jobs stand in a line per stage; when a line is opened, each job is judged afresh from its path.
"""

from collections.abc import Callable, Collection, Sequence
from typing import Literal

from msgspec import Struct

from stoker.model.details import Path, Tallies
from stoker.model.info import FlowState
from stoker.model.options import DAY
from stoker.model.signals import Moved


class Stage(Struct, omit_defaults=True):
    open: int = 0
    succeeded: int = 0
    dead: int = 0
    cancelled: int = 0
    tallies: Tallies = {}

    def count(self, moved: Moved) -> None:
        setattr(self, moved.was, getattr(self, moved.was) - 1)
        setattr(self, moved.now, getattr(self, moved.now) + 1)
        if moved.tallies:
            for name, amount in moved.tallies.items():
                self.tallies[name] = self.tallies.get(name, 0) + amount


class Flow(Stage, omit_defaults=True):
    created: float = 0.0
    ended: float = 0.0
    keep: float | None = None
    keep_until: float = 0.0  # it outlasts its key
    key: str | None = None
    stopped: bool = False
    skipped: bool = False  # it has cancelled a stage, which its counts may not show yet
    forgotten: int = 0  # dead jobs that were deleted
    # Work that takes several passes: bringing jobs back, from the member `cursor` on; then opening its own line.
    reviving: Literal["", "skipped", "all"] = ""
    cursor: str = ""
    opening: bool = False
    purging: bool = False

    @property
    def state(self) -> FlowState:
        if self.open or self.reviving:
            return "running"
        return "dead" if self.dead else "cancelled" if self.cancelled else "succeeded"

    def due(self, now: float) -> float:
        if self.reviving or self.opening or self.purging:
            return now
        if self.open or self.dead > self.forgotten or self.keep is None:
            return 0.0
        return max(self.ended + self.keep, self.keep_until)


class Chain(Struct, omit_defaults=True):
    size: int
    carry_on: bool = False
    at: int = 0
    halted: bool = False  # the stage at the cursor ended badly, so those after it are skipped
    opened: int = 0  # lines up to this one have been emptied

    def rewind(self, stage: int) -> None:
        self.at, self.halted = min(self.at, stage), False
        self.opened = min(self.opened, self.at)

    def advance(self, stage: Callable[[int], Stage]) -> None:
        while not self.halted and self.at < self.size - 1 and not (current := stage(self.at)).open:
            if (current.dead or current.cancelled) and not self.carry_on:
                self.halted = True
            else:
                self.at += 1

    @property
    def unopened(self) -> range:
        return range(self.opened + 1, self.size if self.halted else self.at + 1)


def judge(path: Path, chains: Sequence[Chain]) -> Literal["go", "skip"] | tuple[str, int]:
    """Whether a waiting job may go, or else the stage in whose line it belongs. `chains` matches `path`."""
    ahead = [(place, chain) for place, chain in zip(path, chains, strict=True) if place[1] > chain.at]
    if any(chain.halted for _, chain in ahead):
        return "skip"
    return ahead[-1][0] if ahead else "go"


def longest(keeps: Collection[float | None]) -> float | None:
    """A flow is kept as long as any of its tasks asks."""
    return None if None in keeps else max((keep or 0.0 for keep in keeps), default=DAY)


def flow_name(flow: str) -> str:
    """Names the flow's record, and also the line of its jobs that have yet to be judged."""
    return f"flow:{flow}"


def chain_name(flow: str, chain: str) -> str:
    return f"chain:{flow}/{chain}"


def stage_name(flow: str, chain: str, index: int) -> str:
    """Names a stage's record and its line."""
    return f"stage:{flow}/{chain}/{index}"


RESULTS = "out"  # the part of a flow whose results are the flow's own


def then_part(job_id: str) -> str:
    """The part of a flow whose results stand in for those of the job that called `then`."""
    return f"t{job_id}"
