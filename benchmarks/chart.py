"""Draws docs/images/hopper.svg from the tables of docs/performance.md."""

import hashlib
import re
import statistics
from pathlib import Path

DOCS = Path(__file__).parents[1] / "docs"
CHART = DOCS / "images/hopper.svg"

# The first heading of each table with cells of "ours / the peer's", and what its rows are.
_RATES = {"Rows": "GEMM", "Batch x heads x length x head size": "Attention"}
_TIMES = {"Images x pixels, channels, filter": "Convolution", "Decode, in microseconds": "Decode"}


def ratios() -> dict[str, list[float]]:
    """The peer's time over ours, for each column of those tables."""
    found: dict[str, list[float]] = {}
    for table in re.findall(r"(?:^\|.*\n)+", (DOCS / "performance.md").read_text(), re.MULTILINE):
        heads, _, *rows = (
            [c.strip() for c in line.split("|")[1:-1]] for line in table.splitlines()
        )
        if not (family := (_RATES | _TIMES).get(heads[0])):
            continue
        for row in rows:
            for head, cell in zip(heads, row, strict=True):
                if pair := re.fullmatch(r"([\d.]+) / ([\d.]+)", cell):
                    quotient = float(pair[1]) / float(pair[2])
                    name = f"{family}: {head[0].lower()}{head[1:].replace('`', '')}"
                    found.setdefault(name, []).append(quotient ** (1 if heads[0] in _RATES else -1))
    return found


def digest() -> str:
    """Kept in the chart, so that a test can tell whether it is out of date."""
    return hashlib.sha256(repr(ratios()).encode()).hexdigest()[:16]


def main() -> None:
    from matplotlib import pyplot, ticker

    series = ratios()
    pyplot.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "0"})
    figure, axes = pyplot.subplots(figsize=(9, 0.34 * len(series) + 1), layout="constrained")
    for place, values in enumerate(series.values()):
        colours = ["tab:blue" if value >= 1 else "tab:orange" for value in values]
        axes.scatter(values, [place] * len(values), c=colours, alpha=0.6, linewidths=0)
        axes.scatter(statistics.median(values), place, c="black", marker="|", s=250)
    axes.axvline(1, color="grey", linewidth=1, zorder=0)
    axes.set_xscale("log")
    axes.set_xticks([0.6, 0.8, 1, 1.25, 1.5, 2, 3, 5, 8])
    axes.xaxis.set_major_formatter("{x:g}")
    axes.xaxis.set_minor_locator(ticker.NullLocator())
    axes.set_yticks(range(len(series)), list(series))
    axes.invert_yaxis()
    axes.set_xlabel("The peer's time over ours, on an H200. A dot is a row; a bar is their median.")
    figure.savefig(CHART, metadata={"Date": None, "Creator": None, "Description": digest()})


if __name__ == "__main__":
    main()
