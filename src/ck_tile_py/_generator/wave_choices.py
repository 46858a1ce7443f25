"""The values that each field of a wave GEMM may take."""

from .config import BYTE_FLOATS, ELEMENT_BYTES, LAYOUTS
from .targets import Target

SIMDS = 4
MAX_THREADS = 1024
VECTOR_BYTES = 16
# The depth, and the width of B, that one block scale covers.
SCALE_BLOCK = 128
EPILOGUES = ("cshuffle", "default")


def pipelines(target: Target) -> list[str]:
    names = ["mem", "compv3", "compv4"]
    if target.family == "cdna4" or target.backend == "cuda":
        names.append("comp_async")
    # The last is another recipe's, named here for the error message.
    return (
        names + ["preshuffle"] + ["pingpong"] * target.is_cdna + ["tma"] * (target.family == "sm90")
    )


def layouts(pipeline: str | None, target: Target, dtype: str) -> list[str]:
    if pipeline == "comp_async":
        # Loads straight to LDS cannot transpose, and only CDNA4's 16-bit reads from there can.
        return [*LAYOUTS] if target.family == "cdna4" and ELEMENT_BYTES[dtype] == 2 else ["rcr"]
    return ["rcr"] if pipeline == "preshuffle" else [*LAYOUTS, "any"]


def schedulers(pipeline: str | None) -> list[str]:
    return ["intrawave", "interwave"] if pipeline in ("mem", None) else ["intrawave"]


def tile_depths(dtype: str) -> list[int]:
    return [size // ELEMENT_BYTES[dtype] for size in (32, 64, 128, 256, 512)]


def warp_tiles(target: Target, dtype: str, block_scales: bool = False) -> list[tuple[int, int]]:
    """(rows and columns, depth), the best first: as a rule, that which reads 16 bytes a lane."""
    size = ELEMENT_BYTES[dtype]
    if not target.is_cdna:
        if size == 4:
            return [(16, 4)]
        if target.backend == "cuda":
            return [(16, 64 // size), (16, 32 // size)]
        return [(16, 32), (16, 16)] if size == 1 and target.family == "rdna4" else [(16, 16)]
    if size == 4:
        return [(16, 16), (16, 8), (16, 4), (32, 8), (32, 4)]
    if size == 2:
        return [(16, 32), (16, 16), (32, 16), (32, 8)]
    # The deepest is CDNA4's fastest instruction. It also spans a block of scales, which then need
    # no second set of sums.
    deepest_first = block_scales or (target.family == "cdna4" and dtype in BYTE_FLOATS)
    depths = (128, 64, 32) if deepest_first else (64, 128, 32)
    return [(side, depth * 16 // side) for side in (16, 32) for depth in depths]


def lane_bytes(target: Target, dtype: str, side: int, depth: int) -> int:
    """How much of one operand's row a lane gives to a warp tile."""
    holds_whole_rows = target.family == "rdna3" or (dtype == "fp32" and not target.is_cdna)
    groups = 1 if holds_whole_rows else 4 if target.backend == "cuda" else target.wave_size // side
    return depth * ELEMENT_BYTES[dtype] // groups
