"""Turns a flow's tree into boxes in series and in parallel, folding what is too large to draw."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Literal

from msgspec import Struct

from stoker.engine.flow_tree import Node
from stoker.model.details import read_spec
from stoker.store.contract import Store

BOXES = 200  # past this many, whatever is left is folded


class Shape(Struct):
    kind: Literal["job", "folded", "series", "parallel"]
    node: Node
    parts: "Sequence[Shape]" = ()


def draw(store: Store, root: Node, width: int, unfolded: bool) -> Shape | None:
    """A group of more than `width` shows only what stands out, unless it is `unfolded`. None for an empty flow."""
    jobs = store.get([node.id for node in _jobs(root) if node.id], bodies=False)
    added_by = {job.id: read_spec(job.spec).reads.removeprefix("=") for job in jobs}
    return _Drawing(added_by, width, unfolded).shape(root)


def _jobs(node: Node) -> Iterator[Node]:
    if node.kind == "job":
        yield node
    for child in node.children:
        yield from _jobs(child)


class _Drawing:
    def __init__(self, added_by: dict[str, str], width: int, unfolded: bool) -> None:
        self._added_by, self._width, self._unfolded, self._left = added_by, width, unfolded, BOXES

    def shape(self, node: Node) -> Shape | None:
        if node.kind == "job":
            self._left -= 1
            return Shape("job", node)
        if self._left <= 0:
            return self._rest(node, [])
        if node.kind == "chain":
            return _join("series", node, [*map(self.shape, node.children), self._rest(node, node.children)])
        parent = self._parent(node.children)
        first, others = [parent] if parent else [], [child for child in node.children if child is not parent]
        if not self._unfolded and (node.folded or len(others) > self._width):
            others = self._outstanding(others)
        beside = _join("parallel", node, [*map(self.shape, others), self._rest(node, first + others)])
        return _join("series", node, [*map(self.shape, first), beside])

    def _parent(self, children: list[Node]) -> Node | None:
        """The job whose `then` added all the others. They share its stage, but run after it."""
        firsts = [next(_jobs(child), child) for child in children]
        sources = Counter(self._added_by.get(first.id or "") for first in firsts)
        return next((child for child in children if child.id and 0 < sources[child.id] == len(children) - 1), None)

    def _outstanding(self, children: list[Node]) -> list[Node]:
        names = Counter(child.name for child in children)
        notable = [one for one in children if one.state == "dead" or one.kind == "chain" or names[one.name] == 1]
        return sorted(notable, key=lambda one: one.state != "dead")[: self._width // 2]

    def _rest(self, node: Node, drawn: list[Node]) -> Shape | None:
        """One box for the jobs under the node that aren't drawn."""
        counts = {name: max(0, all - sum(one.counts[name] for one in drawn)) for name, all in node.counts.items()}
        if not any(counts.values()):
            return None
        self._left -= 1
        tallies = {name: all - sum(one.tallies.get(name, 0) for one in drawn) for name, all in node.tallies.items()}
        hidden = [child for child in node.children if not any(child is one for one in drawn)] or node.children
        tasks = list(dict.fromkeys(job.name for child in hidden for job in _jobs(child)))
        name = ", ".join(tasks[:2]) + (", …" if tasks[2:] else "")
        ended = "dead" if counts["dead"] else "cancelled" if counts["cancelled"] else "succeeded"
        state = node.state if counts["unfinished"] else ended
        tallies = {name: amount for name, amount in tallies.items() if amount}
        return Shape("folded", Node(kind="stage", name=name or "more", state=state, counts=counts, tallies=tallies))


def _join(kind: Literal["series", "parallel"], node: Node, shapes: list[Shape | None]) -> Shape | None:
    parts = [part for shape in shapes if shape for part in (shape.parts if shape.kind == kind else [shape])]
    return Shape(kind, node, parts) if len(parts) > 1 else next(iter(parts), None)
