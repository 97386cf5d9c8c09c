"""Turns a flow's tree into boxes in series and in parallel, folding what is too large to draw."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Literal

from msgspec import Struct

from stoker.engine.flow_tree import Node, counts_of
from stoker.model.details import read_past, read_spec
from stoker.model.stored import Job, split_lane
from stoker.policy.flows import Stage
from stoker.store.contract import Store

BOXES = 200  # past this many, whatever is left is folded
DEPTH = 8  # as are chains nested deeper than this


class Shape(Struct):
    kind: Literal["job", "folded", "series", "parallel"]
    node: Node
    parts: "Sequence[Shape]" = ()


def draw(store: Store, root: Node, width: int, unfolded: bool) -> Shape | None:
    """A group of more than `width` shows only what stands out, unless it is `unfolded`. None for an empty flow."""
    jobs = store.get([node.id for node in _jobs(root) if node.id], bodies=False)
    sources = {job.id: reads[1:] for job in jobs if (reads := read_spec(job.spec).reads).startswith("=")}
    parents = {job.id: job for job in store.get(list(set(sources.values())), bodies=False)}
    added_by = {id: parents[source] for id, source in sources.items() if source in parents}
    return _Drawing(added_by, width, unfolded).shape(root, 0)


def _jobs(node: Node) -> Iterator[Node]:
    if node.kind == "job":
        yield node
    for child in node.children:
        yield from _jobs(child)


class _Drawing:
    def __init__(self, added_by: dict[str, Job], width: int, unfolded: bool) -> None:
        self._added_by, self._width, self._unfolded, self._left = added_by, width, unfolded, BOXES

    def shape(self, node: Node, depth: int) -> Shape | None:
        """`depth` counts the chains around the node."""
        if node.kind == "job":
            self._left -= 1
            return Shape("job", node)
        if self._left <= 0 or depth > DEPTH:
            return self._rest(node, [])
        if node.kind == "chain":
            stages = [self.shape(stage, depth + 1) for stage in node.children]
            return _join("series", node, [*stages, self._rest(node, node.children)])
        first = self._parent(node.children, depth)
        others = [child for child in node.children if not first or child.id != first[0].id]
        if not self._unfolded and (node.size > len(first) + sum(one.size for one in others) or others[self._width :]):
            others = self._outstanding(others)
        beside = [*(self.shape(child, depth) for child in others), self._rest(node, first + others)]
        return _join("series", node, [*(self.shape(one, depth) for one in first), _join("parallel", node, beside)])

    def _parent(self, children: list[Node], depth: int) -> list[Node]:
        """The job whose `then` added all the others, if there is one. They share its stage, but run after it."""
        sources = [self._added_by.get(next(_jobs(child), child).id or "") for child in children]
        parent = next((job for job in sources if job and len(read_spec(job.spec).path) == depth), None)
        if not parent or any(
            source is not parent and child.id != parent.id for child, source in zip(children, sources, strict=True)
        ):
            return []
        counts, tallies = counts_of(Stage(succeeded=1)), read_past(parent.past).tallies or {}
        task = split_lane(parent.lane)[1]
        return [Node(kind="job", name=task, state=parent.state, id=parent.id, counts=counts, tallies=tallies)]

    def _outstanding(self, children: list[Node]) -> list[Node]:
        names = Counter(child.name for child in children)
        notable = [one for one in children if one.state == "dead" or one.kind == "chain" or names[one.name] == 1]
        return sorted(notable, key=lambda one: one.state != "dead")[: self._width // 2]

    def _rest(self, node: Node, drawn: list[Node]) -> Shape | None:
        """One box for the jobs under the node that aren't drawn."""
        counts = {name: max(0, total - sum(one.counts[name] for one in drawn)) for name, total in node.counts.items()}
        if not any(counts.values()):
            return None
        self._left -= 1
        tallies = {name: total - sum(one.tallies.get(name, 0) for one in drawn) for name, total in node.tallies.items()}
        hidden = [child for child in node.children if not any(_same(child, one) for one in drawn)] or node.children
        tasks = list(dict.fromkeys(job.name for child in hidden for job in _jobs(child)))
        name = ", ".join(tasks[:2]) + (", …" if tasks[2:] else "")
        ended = "dead" if counts["dead"] else "cancelled" if counts["cancelled"] else "succeeded"
        state = node.state if counts["unfinished"] else ended
        tallies = {name: amount for name, amount in tallies.items() if amount}
        return Shape("folded", Node(kind="stage", name=name or "more", state=state, counts=counts, tallies=tallies))


def _same(one: Node, other: Node) -> bool:
    return one is other or (one.id is not None and one.id == other.id)


def _join(kind: Literal["series", "parallel"], node: Node, shapes: list[Shape | None]) -> Shape | None:
    parts = [part for shape in shapes if shape for part in (shape.parts if shape.kind == kind else [shape])]
    return Shape(kind, node, parts) if len(parts) > 1 else next(iter(parts), None)
