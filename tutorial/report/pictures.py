"""The page's pictures, as SVG, drawn from the kernels' index functions and their assembly."""

import colorsys
from collections import Counter
from collections.abc import Sequence

from facts import ACCESSES, LOAD_WAIT, Facts

INK, FAINT, STRONG = "#1c2430", "#eceff3", "#1f5fbf"
# The lanes that gfx942 serves together with lane 0, by the elements that each reads. These are
# the rules of docs/simulator.md.
FIRST_PHASE = {4: tuple(range(16)), 8: (0, 1, 2, 3, 20, 21, 22, 23)}
ROWS_SHOWN = 24
VECTOR_BYTES, BANKS_BYTES, VECTOR_ELEMENTS = 16, 128, 8

Places = Sequence[Sequence[Sequence[int]]]
"""For each lane, the row and column of each of its elements."""


class Drawing:
    def __init__(self, width: int, height: int) -> None:
        self._parts = [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
            f'viewBox="0 0 {width} {height}" font-family="sans-serif" font-size="10" '
            f'text-anchor="middle" fill="{INK}">'
        ]
        self.box(0, 0, width, height, "white")

    def box(self, x: int, y: int, width: int, height: int, fill: str) -> None:
        self._parts.append(
            f'<rect x="{x}" y="{y}" width="{width}" height="{height}" fill="{fill}"/>'
        )

    def cell(self, x: int, y: int, width: int, height: int, fill: str, label: object = "") -> None:
        self.box(x, y, width - 1, height - 1, fill)
        if label != "":
            colour = ' fill="white"' if fill == STRONG else ""
            self._text(x + width // 2, y + height // 2 + 3, label, colour)

    def note(self, x: int, y: int, text: str) -> None:
        self._text(x, y, text, ' text-anchor="start" font-size="12"')

    def title(self, x: int, y: int, text: str) -> None:
        self._text(x, y, text, ' text-anchor="start" font-size="13" font-weight="bold"')

    def _text(self, x: int, y: int, text: object, style: str) -> None:
        self._parts.append(f'<text x="{x}" y="{y}"{style}>{text}</text>')

    def svg(self) -> str:
        return "\n".join([*self._parts, "</svg>\n"])


def pastel(index: int, count: int) -> str:
    channels = colorsys.hls_to_rgb(index / count, 0.86, 0.7)
    return "#" + "".join(f"{round(255 * channel):02x}" for channel in channels)


def _draw_lds(drawing: Drawing, left: int, top: int, facts: Facts, letter: str) -> None:
    width, height = 44, 17
    operand = facts.maps[f"operand_{letter}"]
    first_elements = (operand[lane][0] for lane in FIRST_PHASE[len(operand[0])])
    phase = {(row, column // VECTOR_ELEMENTS) for row, column in first_elements}
    asked: Counter[int] = Counter()
    bottom = top
    for row, offsets in enumerate(facts.maps[f"offsets_{letter}"][:ROWS_SHOWN]):
        for vector, offset in enumerate(offsets):
            line, slot = offset // BANKS_BYTES, offset % BANKS_BYTES // VECTOR_BYTES
            is_read = (row, vector) in phase
            asked[slot] += is_read
            y = top + (line + 1) * height
            bottom = max(bottom, y + height + 6)
            fill = STRONG if is_read else pastel(vector, 7)
            drawing.cell(left + slot * width, y, width, height, fill, f"{row}.{vector}")
    for slot, count in sorted(asked.items()):
        drawing.cell(left + slot * width, top, width, height, "white", f"{4 * slot}-{4 * slot + 3}")
        drawing.cell(left + slot * width, bottom, width, height, FAINT, count)
    drawing.note(left, bottom + 32, f"Lanes that ask these banks. Cycles: {max(asked.values())}")


def lds_layouts(facts: Facts) -> str:
    drawing = Drawing(790, 680)
    panels = (
        ("N", 14, 20, "plain rows, 32 x 32 x 8"),
        ("A", 420, 20, "padded rows, 32 x 32 x 16"),
        ("C", 14, 384, "padded rows, 16 x 16 x 32"),
        ("D", 420, 384, "XOR swizzle, 16 x 16 x 32"),
    )
    for letter, left, top, title in panels:
        drawing.title(left, top, f"{letter}: {title}")
        _draw_lds(drawing, left, top + 8, facts, letter)
    drawing.note(
        14,
        666,
        "Columns are banks, and a line is 128 bytes. Cell r.v is vector v of row r. "
        "Dark cells are read in one phase.",
    )
    return drawing.svg()


def _draw_lanes(drawing: Drawing, left: int, top: int, places: Places, rows: int = 16) -> None:
    """Each run of a lane's elements is one cell. Lanes that hold part of row 0 are dark."""
    width, height = 8, 16
    for lane, elements in enumerate(places):
        held = {(row, column) for row, column in elements if row < rows}
        for row, column in sorted(held):
            if (row, column - 1) in held:
                continue
            length = next(n for n in range(len(held) + 1) if (row, column + n) not in held)
            fill = STRONG if row == 0 else pastel(lane // 16, 7)
            drawing.cell(
                left + column * width, top + row * height, length * width, height, fill, lane
            )


def lanes(facts: Facts) -> str:
    drawing = Drawing(830, 340)
    panels = (
        ("loaded", 14, "Loaded from memory", "16 rows x 32 of K"),
        ("operand_D", 314, "Given to the matrix unit", "The same 16 x 32, read back from LDS"),
        ("sums", 614, "Sums", "16 rows x 16 columns of C"),
    )
    for name, left, title, note in panels:
        drawing.title(left, 20, title)
        drawing.note(left, 38, note)
        _draw_lanes(drawing, left, 46, facts.maps[name])
    drawing.note(14, 326, "A cell is a run of elements, and its number the lane that holds them.")
    return drawing.svg()


def keys(facts: Facts) -> str:
    drawing = Drawing(600, 150)
    for name, left, title in (("scores", 14, "Plain"), ("swizzled_scores", 314, "QK_SWIZZLE")):
        drawing.title(left, 20, title)
        drawing.note(left, 38, "4 queries x 32 keys")
        _draw_lanes(drawing, left, 46, facts.maps[name], rows=4)
    drawing.note(
        14, 134, "A cell is a run of keys, and its number the lane that holds their scores."
    )
    return drawing.svg()


def main_loops(facts: Facts) -> str:
    kinds = (*ACCESSES, LOAD_WAIT, "matrix", "barrier")
    colours = dict(
        zip(kinds, ("#e69f00", "#8e5bb5", "#009e73", "#d7263d", "#c5d0de", INK), strict=True)
    )
    drawing = Drawing(900, 190)
    for index, letter in enumerate("EFG"):
        top = 14 + 46 * index
        drawing.title(14, top + 22, letter)
        for place, kind in enumerate(facts.gemm[letter].code.kinds(*kinds)):
            drawing.cell(36 + 8 * place, top, 8, 34, colours[kind])
    left = 36
    for kind, colour in colours.items():
        drawing.cell(left, 160, 14, 14, colour)
        drawing.note(left + 19, 171, kind)
        left += 50 + 7 * len(kind)
    return drawing.svg()


def block_order(facts: Facts) -> str:
    side = 12
    drawing = Drawing(870, 385)
    for left, letter, title in (
        (26, "G", "Row by row (N to G)"),
        (456, "H", "By die and band (H)"),
    ):
        drawing.title(left, 20, title)
        order = facts.maps[f"order_{letter}_4224"][0]
        rows, columns = (1 + max(axis) for axis in zip(*order, strict=True))
        drawing.box(left, 42, columns * side - 1, rows * side - 1, FAINT)
        tiles = facts.first_tiles(letter, 4224, die=0)
        for row, column in tiles:
            drawing.cell(left + column * side, 42 + row * side, side, side, STRONG)
        for row in sorted({row for row, _ in tiles}):
            drawing.cell(left - 10, 42 + row * side, 7, side, "#e69f00")
        for column in sorted({column for _, column in tiles}):
            drawing.cell(left + column * side, 32, side, 7, "#e69f00")
    drawing.note(
        26,
        374,
        "Dark: the tiles of C that die 0 takes first. Orange: the strips of A and B they need.",
    )
    return drawing.svg()


def pictures(facts: Facts) -> dict[str, str]:
    """By file name."""
    draws = (lds_layouts, lanes, keys, main_loops, block_order)
    return {f"{draw.__name__.replace('_', '-')}.svg": draw(facts) for draw in draws}
