"""Counts what one round of an AMD kernel's main loop issues."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from .kinds import bytes_per_lane, is_multiply_add, kind_of
from .listing import Instruction, Listing
from .loops import Loop, hot_loop, in_flow_order, innermost_with, loops_of

_LOADS = ("global load", "global to LDS")
# What a round is there to do. A way round that skips some of it is no usual one.
_WORK = ("matrix", "LDS write", "global to LDS")


@dataclass(frozen=True, kw_only=True)
class MainLoop:
    """Of the usual round: the shortest way through the loop that skips none of its work.

    The main loops are the innermost that multiply, if they also load; else the hot one. Where there
    are several, as in attention's backward pass, their counts are added up. If they load
    nothing, the loads are those that a loop round them issues ahead, on any of its branches.
    """

    products: int
    """Matrix instructions; or multiply-adds, if the kernel has none."""
    has_matrix_instructions: bool
    other_vector: int
    """Vector instructions that are neither products nor accesses to memory."""
    other_vector_at_most: int
    """The same with every branch of the loop, such as those for edges and masks."""
    loads_by_bytes: dict[int, int]
    """Global loads, by what a lane moves."""
    loads_to_lds: int
    """Those of them that bypass the registers."""
    products_under_loads: int
    """Those issued while the wave has a global load that it has not waited for."""


def spills_of(listing: Listing) -> int:
    """As `Resources.spills`, with no second compilation."""
    figures = dict(re.findall(r"\.(\w+):\s+(\d+)\n", listing.text))
    return max(int(figures["vgpr_spill_count"]), int(figures["private_segment_fixed_size"]) // 4)


def main_loop_of(listing: Listing) -> MainLoop:
    code = listing.instructions()
    hot = hot_loop(listing.language, code)
    if listing.language != "amdgcn" or hot is None:
        raise ValueError("the listing is not of an AMD kernel with a loop")
    kinds = [kind_of(listing.language, each.opcode) for each in code]
    has_matrix = "matrix" in kinds
    if not has_matrix:
        kinds = [
            "matrix" if is_multiply_add(each.opcode) else kind
            for each, kind in zip(code, kinds, strict=True)
        ]
    products = {index for index, kind in enumerate(kinds) if kind == "matrix"}
    multiplying = innermost_with(loops_of(code), products) if has_matrix else []
    ways = {loop: _usual_round(code, kinds, loop) for loop in (*multiplying, hot.loop)}
    loops = [loop for loop in multiplying if any(kinds[i] in _LOADS for i in ways[loop])]
    loops = loops or [hot.loop]
    rounds = [ways[loop] for loop in loops]
    usual = [index for each in rounds for index in each]
    counts = Counter(kinds[index] for index in usual)
    lines = listing.text.split("\n")
    texts = [lines[each.line] for each in code]
    loads = [index for index in usual if kinds[index] in _LOADS]
    covered = sum(_under_loads([(kinds[i], texts[i]) for i in each]) for each in rounds)
    if not loads and (loads := _loads_ahead(code, kinds, texts, hot.loop)):
        covered = counts["matrix"]
    widths = (bytes_per_lane("amdgcn", code[index].opcode) or 0 for index in loads)
    return MainLoop(
        products=counts["matrix"],
        has_matrix_instructions=has_matrix,
        other_vector=counts["vector"],
        other_vector_at_most=sum(
            kinds[index] == "vector" for loop in loops for index in loop.members
        ),
        loads_by_bytes=dict(Counter(widths)),
        loads_to_lds=sum(kinds[index] == "global to LDS" for index in loads),
        products_under_loads=covered,
    )


def _usual_round(code: Sequence[Instruction], kinds: Sequence[str], loop: Loop) -> list[int]:
    """It passes through an inner loop once, if at all."""
    order = in_flow_order(code, loop)
    place = {index: rank for rank, index in enumerate(order)}
    # Of the best way from each instruction to the round's end: less work, length, what comes next.
    best: dict[int, tuple[int, int, int | None]] = {}
    for index in reversed(order):
        ways: list[tuple[int, int, int | None]] = [
            (*best[to][:2], to)
            for to in code[index].successors
            if to in best and place[to] > place[index]
        ]
        if order[0] in code[index].successors:
            ways.append((0, 0, None))
        if ways:
            skipped, length, onward = min(ways, key=lambda way: way[:2])
            best[index] = (skipped - (kinds[index] in _WORK), length + 1, onward)
    path = [order[0]]
    while (following := best[path[-1]][2]) is not None:
        path.append(following)
    return path


def _loads_ahead(
    code: Sequence[Instruction], kinds: Sequence[str], texts: Sequence[str], inner: Loop
) -> list[int]:
    """The loads of the nearest loop round `inner` that has any, for which no way there waits."""
    around = (
        loop
        for loop in loops_of(code)
        if loop.members > inner.members and any(kinds[index] in _LOADS for index in loop.members)
    )
    if (outer := max(around, key=lambda loop: loop.depth, default=None)) is None:
        return []
    order = in_flow_order(code, outer)
    place = {index: rank for rank, index in enumerate(order)}
    # Of each instruction that leads to `inner` within a round: whether some way there waits.
    waits = dict.fromkeys(inner.members, any("vmcnt" in texts[index] for index in inner.members))
    for index in reversed(order):
        onward = [
            waits[to] for to in code[index].successors if to in waits and place[to] > place[index]
        ]
        if onward and index not in waits:
            waits[index] = any(onward) or "vmcnt" in texts[index]
    return [index for index in order if kinds[index] in _LOADS and waits.get(index) is False]


def _under_loads(round_: Sequence[tuple[str, str]]) -> int:
    """Follows the counter of global loads, which return in order, through a second round."""
    in_flight = 0
    for _ in range(2):
        covered = 0
        for kind, text in round_:
            if left := re.search(r"vmcnt\((\d+)\)", text):
                in_flight = min(in_flight, int(left[1]))
            in_flight += kind in _LOADS
            covered += kind == "matrix" and in_flight > 0
    return covered
