"""Finds the hot loop from the branches, as a compiler may lay a loop's blocks out anywhere."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from .kinds import is_multiply_add, kind_of
from .listing import Instruction


@dataclass(frozen=True)
class Loop:
    members: frozenset[int]
    """Its instructions, those of the loops inside it too."""
    depth: int
    """1 for an outermost loop."""


@dataclass(frozen=True)
class HotLoop:
    loop: Loop
    reason: str
    rivals: int
    """Other innermost loops with such instructions, such as one for the end of K."""


def loops_of(code: Sequence[Instruction]) -> list[Loop]:
    """A loop is a cycle of the flow. Without its entries, the cycles left are its inner loops."""
    predecessors: list[list[int]] = [[] for _ in code]
    reachable = _postorder([0] if code else [], lambda i: code[i].successors, set(range(len(code))))
    for index in reachable:
        for successor in code[index].successors:
            predecessors[successor].append(index)

    found = []
    pending = [(set(reachable), 1)]
    while pending:
        region, depth = pending.pop()
        order = _postorder(sorted(region), lambda i: code[i].successors, set(region))
        # Kosaraju: what reaches a node, in reverse postorder, is its strongly connected component.
        for first in reversed(order):
            cycle = set(_postorder([first], predecessors.__getitem__, region))
            if len(cycle) > 1:
                found.append(Loop(frozenset(cycle), depth))
                entries = {i for i in cycle if i == 0 or not cycle.issuperset(predecessors[i])}
                pending.append((cycle - {min(entries)}, depth + 1))
    return found


def in_flow_order(code: Sequence[Instruction], loop: Loop) -> list[int]:
    """From the loop's entry on. Only a branch that closes a loop leads to an earlier one."""
    entries = (
        to
        for index, each in enumerate(code)
        for to in each.successors
        if to in loop.members and index not in loop.members
    )
    entry = min(entries, default=min(loop.members))
    return _postorder([entry], lambda i: code[i].successors, set(loop.members))[::-1]


def _postorder(
    starts: Sequence[int], neighbours: Callable[[int], Sequence[int]], unseen: set[int]
) -> list[int]:
    """Of the nodes in `unseen`, which loses them. Not recursive, as paths are thousands long."""
    order = []
    stack: list[tuple[int, Iterator[int]]] = [(-1, iter(starts))]
    while stack:
        node, rest = stack[-1]
        if (onward := next((each for each in rest if each in unseen), None)) is None:
            stack.pop()
            order.append(node)
        else:
            unseen.remove(onward)
            stack.append((onward, iter(neighbours(onward))))
    return order[:-1]


def innermost_with(loops: Sequence[Loop], work: set[int]) -> list[Loop]:
    having = [loop for loop in loops if loop.members & work]
    return [loop for loop in having if not any(other.members < loop.members for other in having)]


def hot_loop(language: str, code: Sequence[Instruction]) -> HotLoop | None:
    loops = loops_of(code)
    matrix = {i for i, each in enumerate(code) if kind_of(language, each.opcode) == "matrix"}
    products = {i for i, each in enumerate(code) if is_multiply_add(each.opcode)}
    for work, name in ((matrix, "matrix"), (products, "FMA"), (set(range(len(code))), "")):
        innermost = innermost_with(loops, work)
        if not innermost:
            continue
        counts = {loop: len(loop.members & work) for loop in innermost}
        if name == "FMA":
            # An epilogue has many too, but among much else.
            best = max(innermost, key=lambda loop: counts[loop] ** 2 / len(loop.members))
        else:
            best = max(innermost, key=lambda loop: (counts[loop], -len(loop.members)))
        reason = f"the innermost with {name} instructions" if name else "the longest innermost one"
        return HotLoop(best, reason, len(innermost) - 1)
    return None
