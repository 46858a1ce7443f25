from collections.abc import Mapping
from typing import Any

import click

from ..._problems import GemmProblem
from ..._schedules import DataParallel, Schedule, StreamK
from ..ck_flags import CkCommand, Decorator, Words, flag, lacking, switch, together
from .common import FILLS, SCHEDULE_FLAGS, SIZE, common_flags

_LAYOUT = Words("r row", "c col column")
_TYPES = Words(
    *("fp16 half", "bf16", "fp8", "bf8", "fp32 float", "int8 i8"),
    *("fp8_ocp", "bf8_ocp", "fp8_fnuz", "bf8_fnuz"),
    lacking="pk_int4_t pk_fp4 pk_fp4_t fp4 int4 fp16i4 fp8i4 bf8i4 fp64",
)


def _flags(reduction: str | None) -> Decorator:
    return together(
        flag("-m", SIZE, 512, "Rows of A and C."),
        flag("-n", SIZE, 512, "Columns of B and C."),
        flag("-k", SIZE, 512, "Columns of A and rows of B."),
        flag("-a_layout", _LAYOUT, "R", "Row-major or column-major."),
        flag("-b_layout", _LAYOUT, "C", "Likewise."),
        flag("-c_layout", _LAYOUT, "R", "Likewise."),
        flag("-stride_a", SIZE, 0, "Elements from one row, or column, to the next. 0 is dense."),
        flag("-stride_b", SIZE, 0, "Likewise."),
        flag("-stride_c", SIZE, 0, "Likewise."),
        flag("-prec --dtype", _TYPES, "fp16", "fp8 and bf8 are in the device's own encoding."),
        flag("-init", FILLS, "0", "0 random, 1 linear, 2 ones."),
        flag(
            "-reduction_strategy",
            Words("atomic", "linear reduction", "tree"),
            reduction,
            "How Stream-K's partial sums meet.",
        ),
        switch("-persistent_dp -persistent", False, "Start only the blocks that the chip holds."),
        lacking("-rotating_count", "-flush_cache makes the caches cold without it", ["0", "1"]),
    )


_COMMON = common_flags(warmup=50, repeat=100, seed=1, flush_cache=True)


@click.command(cls=CkCommand)
@_flags("atomic")
@_COMMON
def streamk(**flags: Any) -> None:
    """Run, check and time a Stream-K GEMM. The status is 1 if its result is wrong."""
    _run(flags, StreamK(flags["reduction_strategy"], flags["persistent_dp"]))


@click.command(cls=CkCommand)
@_flags(None)
@SCHEDULE_FLAGS
@_COMMON
def gemm(**flags: Any) -> None:
    """Run, check and time a GEMM. The status is 1 if its result is wrong.

    The cost model chooses the schedule, unless a flag does.
    """
    from .trial import schedule_of

    asked: dict[str, Schedule] = {}
    if reduction := flags["reduction_strategy"]:
        asked["reduction_strategy"] = StreamK(reduction, flags["persistent_dp"])
    elif flags["persistent_dp"]:
        asked["persistent_dp"] = DataParallel(persistent=True)
    _run(flags, schedule_of(flags, **asked))


def _run(flags: Mapping[str, Any], schedule: Schedule | None) -> None:
    from ..._generator.ck_words import types_on
    from ..._measuring.workload import GemmWorkload
    from .trial import FILL_OF_INIT, Trial

    strides = (_stride(flags, "a", "mk"), _stride(flags, "b", "kn"), _stride(flags, "c", "mn"))
    trial = Trial(flags, has_gpu_reference=True)
    dtype = types_on(trial.device.arch, {"dtype": flags["prec"]})["dtype"]
    problem = GemmProblem(
        flags["m"],
        flags["n"],
        flags["k"],
        str(dtype).removesuffix("_ocp"),
        "".join(flags[f"{matrix}_layout"] for matrix in "abc"),
        schedule=schedule,
    )
    if any(strides):
        named = zip("abc", strides, strict=True)
        trial.notes["strides"] = " ".join(f"{name}={step or 'dense'}" for name, step in named)
    workload = GemmWorkload(
        problem,
        trial.device_name,
        against=trial.against,
        seed=trial.seed,
        fill=FILL_OF_INIT[flags["init"]],
        strides=strides,
    )
    trial.run(workload, schedule)


def _stride(flags: Mapping[str, Any], matrix: str, sizes: str) -> int:
    stride: int = flags[f"stride_{matrix}"]
    line, size = ("row", sizes[1]) if flags[f"{matrix}_layout"] == "r" else ("column", sizes[0])
    if 0 < stride < flags[size]:
        raise click.UsageError(
            f"-stride_{matrix} is {stride}, but must be 0 or at least the length of a {line} of "
            f"{matrix.upper()}, which is {size} = {flags[size]}"
        )
    return stride
