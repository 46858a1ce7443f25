import time
import warnings
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import click

from ..._conv_problem import BACKWARD_DATA, BACKWARD_WEIGHT, FORWARD, ConvProblem
from ..._devices import built_targets, devices
from ..._dispatcher import Dispatcher
from ..._errors import SimulatorLimitError
from ..._generator.targets import CPU
from ..._kernel import Kernel, wrap
from ..._lookup import native_kernel
from ..._registry import Registry, registry
from ..._runtime import new_kernel
from ..._schedules import Schedule
from ..._selection import explain
from ..ck_flags import CLASSIC_COUNT, CkCommand, Numbers, Words, flag, switch, together
from .common import FILLS, POSITIVE, SAMPLE_FLAG, SCHEDULE_FLAGS, SIZE, common_flags, is_given

if TYPE_CHECKING:
    from ..._measuring.conv_workload import ConvWorkload
    from ..._measuring.fills import Fill
    from .trial import Trial

# The flag that each of the classic driver's numbers stands for.
_CLASSIC = (
    *("layout", "algo", "v", "init", "log", "repeat", "n", "k", "c", "y", "x", "h", "w"),
    *(f"{name}_{axis}" for name in ("stride", "dilation", "lpad", "rpad") for axis in "hw"),
)
_CLASSIC_USAGE = (
    "layout algo verify init log repeat N K C Y X Hi Wi, two strides, two dilations, "
    "two left pads and two right pads"
)
# Each axis, with the flag of the filter's length along it.
_TAPS = {"d": "z", "h": "y", "w": "x"}
_OF_EACH_AXIS = {"stride": "stride", "dilation": "dilation", "lpad": "pad", "rpad": "pad"}
# The orders of CK's grouped examples, with the channels last and first, for 3 axes.
_ORDERS = {
    "in_layout": ("ndhwgc", "ngcdhw"),
    "wei_layout": ("gkzyxc", "gkczyx"),
    "out_layout": ("ndhwgk", "ngkdhw"),
}
_TENSORS = {
    FORWARD: ("x", "w", "y"),
    BACKWARD_DATA: ("dy", "w", "dx"),
    BACKWARD_WEIGHT: ("x", "dy", "dw"),
}


@click.command(cls=CkCommand)
@click.argument("numbers", nargs=-1, metavar="[21 NUMBERS]")
@together(
    flag(
        "--direction",
        Words("forward fwd", "backward_data bwd_data bwdd", "backward_weight bwd_weight bwdw"),
        "forward",
        "Or CK's fwd, bwd_data and bwd_weight.",
    ),
    flag("-n --batch", SIZE, 1, "Images."),
    flag("-c --channels", SIZE, 64, "Input channels, of all groups."),
    flag("-k --filters", SIZE, 128, "Output channels, of all groups."),
    flag("-g --groups", POSITIVE, 1, "Groups."),
    flag(
        "--ndim -ndim_spatial", click.IntRange(1, 3), None, "Axes. Default: 2, or 3 with -d or -z."
    ),
    flag("-d -di", SIZE, 8, "The input's depth."),
    flag("-h -hi", SIZE, 28, "Its height."),
    flag("-w -wi", SIZE, 28, "Its width."),
    flag("-z", POSITIVE, 3, "The filter's depth."),
    flag("-y", POSITIVE, 3, "Its height."),
    flag("-x", POSITIVE, 3, "Its width."),
    flag("--stride", Numbers(1), "1", "For all or each axis. Or -stride_d, -stride_h, -stride_w."),
    flag("--dilation", Numbers(1), "1", "Likewise, or -dilation_h and so on."),
    flag("--pad --padding", Numbers(0), "0", "Likewise, or -pad_h, -lpad_h, -rpad_h and so on."),
    *(
        flag(f"-{name}_{axis}", SIZE if "pad" in name else POSITIVE, None, "", hidden=True)
        for name in (*_OF_EACH_AXIS, "pad")
        for axis in _TAPS
    ),
    flag("--layout", Words("nhwc 1 nhwgc", "nchw 0 ngchw"), "nhwc", "Of any number of axes."),
    flag("-in_layout", str, None, "NHWGC, NGCDHW and so on: both --layout and --ndim."),
    flag("-wei_layout", str, None, "Likewise: GKYXC and so on."),
    flag("-out_layout", str, None, "Likewise: NHWGK and so on."),
    flag("-prec --dtype", Words("fp16 half", "bf16", "fp32 float"), "fp16", "The tensors' type."),
    flag("-init", FILLS, "0", "0 random, 1 linear, 2 ones."),
    flag("--algo", SIZE, None, "Run the kernel with this place in the ranking, from 0."),
    switch("--online", False, "Compile the kernel at run time; with no GPU, for the simulator."),
    switch("--log", False, "Print the tensors."),
    SCHEDULE_FLAGS,
    SAMPLE_FLAG,
    common_flags(warmup=5, repeat=20, seed=1, flush_cache=False),
)
def conv(numbers: tuple[str, ...], **flags: Any) -> None:
    """Run, check and time a convolution. The status is 1 if its result is wrong.

    In place of flags it takes the classic driver's numbers: layout algo verify init log repeat
    N K C Y X Hi Wi, two strides, two dilations, two left pads and two right pads. Layout 0 is NCHW
    and 1 is NHWC. For example: 1 0 1 1 0 10 128 256 192 3 3 71 71 2 2 1 1 1 1 1 1.
    """
    from .trial import FILL_OF_INIT

    if numbers:
        flags |= _classic(numbers)
    flags |= _orders(flags, are_fixed=bool(numbers))
    fills = _classic_fills(flags["init"]) if numbers else (FILL_OF_INIT[flags["init"]],) * 2
    # The CPU's kernels are all built in, so only the simulator can run one that is compiled now.
    if flags["online"] and not flags["device"] and not devices()[1:]:
        arch = next((each for each in built_targets() if each.startswith("gfx")), "gfx942")
        try:
            return _run(flags | {"device": f"sim:{arch}"}, fills)
        except SimulatorLimitError as error:
            instead = "with no GPU, a built-in kernel of the CPU runs in place of --online's"
            warnings.warn(f"{error}, so {instead}", stacklevel=1)
            flags["online"] = False
    return _run(flags, fills)


def _run(flags: Mapping[str, Any], fills: "tuple[Fill | None, Fill | None]") -> None:
    from ..._measuring.conv_workload import ConvWorkload
    from .trial import Trial

    problem, trial = _problem(flags), Trial(flags)
    _choose_kernel(trial, problem, flags)
    workload = ConvWorkload(
        problem, trial.device_name, seed=trial.seed, fills=fills, rows=flags["sample"] or 0
    )
    if flags["log"]:
        _log(trial, workload)
    trial.run(workload, problem.schedule and _schedule_taken(trial, problem))


def _named_kernel(trial: "Trial", problem: ConvProblem) -> Kernel:
    return wrap(native_kernel(trial.kernel, problem.op, trial.device.arch, problem.dtype, ""))


def _schedule_taken(trial: "Trial", problem: ConvProblem) -> Schedule | None:
    arch = trial.device.arch
    kernels = registry() if trial.kernel is None else Registry().add(_named_kernel(trial, problem))
    found = Dispatcher(kernels).explain(problem, arch, compute_units=trial.device.compute_units)
    if found.kernel and found.schedule != problem.schedule:
        warnings.warn(f"{found.kernel} chooses its own schedule for this problem", stacklevel=1)
    return found.schedule


def _classic(numbers: tuple[str, ...]) -> dict[str, Any]:
    if len(numbers) != CLASSIC_COUNT:
        raise click.UsageError(
            f"there are {len(numbers)} bare words, but must be none or {CLASSIC_COUNT} numbers: "
            + _CLASSIC_USAGE
        )
    wider = ("ndim", "d", "z", "stride", "dilation", "pad", "pad_h", "pad_w")
    if twice := [name for name in (*_CLASSIC, *wider) if is_given(name)]:
        raise click.UsageError(f"the numbers already say what -{twice[0]} would")
    ctx = click.get_current_context()
    options = {option.name: option for option in ctx.command.params}
    values: dict[str, Any] = {"ndim": 2}
    for name, word in zip(_CLASSIC, numbers, strict=True):
        kind: Any = SIZE if name == "init" else options[name].type
        values[name] = kind.convert(word, options[name], ctx)
    return values if is_given("warmup") else {**values, "warmup": 1}


def _orders(flags: Mapping[str, Any], are_fixed: bool) -> dict[str, Any]:
    """The layout and the number of axes that the tensors' orders give."""
    said = {name: flags[name] for name in ("layout", "ndim") if are_fixed or is_given(name)}
    for name in filter(is_given, _ORDERS):
        known = {
            "".join(letter for letter in order if letter not in absent): (layout, ndim)
            for layout, order in zip(("nhwc", "nchw"), _ORDERS[name], strict=True)
            for ndim, absent in ((1, "dzhy"), (2, "dz"), (3, ""))
        }
        if (word := flags[name].lower()) not in known:
            allowed = ", ".join(known).upper()
            raise click.UsageError(f"-{name} is {flags[name]!r}, but must be one of {allowed}")
        for key, value in zip(("layout", "ndim"), known[word], strict=True):
            if said.setdefault(key, value) != value:
                raise click.UsageError(
                    f"-{name} is {flags[name]!r}, but the other flags make --{key} {said[key]}"
                )
    return said


def _classic_fills(init: int) -> "tuple[Fill, Fill]":
    from ..._measuring import fills

    zeros, ones, small = fills.constant(0), fills.constant(1), fills.integers(-5, 4)
    known = [(zeros, zeros), (ones, ones), (ones, small), (small, ones), (small, small)]
    known.append((fills.uniform(0, 1), fills.uniform(-0.5, 0.5)))
    known.append((fills.integers(1, 4), fills.alternating_integers(1, 4)))
    return known[min(init, len(known) - 1)]


def _problem(flags: Mapping[str, Any]) -> ConvProblem:
    from .trial import schedule_of

    def flags_of(axis: str) -> list[str]:
        names = (axis, _TAPS[axis], *(f"{name}_{axis}" for name in (*_OF_EACH_AXIS, "pad")))
        return list(filter(is_given, names))

    ndim = flags["ndim"] or (3 if flags_of("d") else 2)
    axes = "dhw"[-ndim:]
    if extra := [name for axis in "dhw"[:-ndim] for name in flags_of(axis)]:
        raise click.UsageError(f"-{extra[0]} is of an axis that {ndim} dimensions do not have")
    for name in ("c", "k"):
        if flags[name] % flags["g"]:
            raise click.UsageError(f"-g is {flags['g']}, but must divide -{name}, {flags[name]}")

    def along_axes(name: str) -> list[int]:
        general = _OF_EACH_AXIS[name]
        if len(values := flags[general]) not in (1, ndim):
            raise click.UsageError(
                f"--{general} has {len(values)} numbers, but must have 1 or {ndim}"
            )
        choices = (
            (flags[f"{name}_{axis}"], flags[f"{general}_{axis}"], values[index % len(values)])
            for index, axis in enumerate(axes)
        )
        return [next(value for value in each if value is not None) for each in choices]

    def shape(first: int, channels: int, lengths: list[int]) -> tuple[int, ...]:
        is_last = flags["layout"] == "nhwc"
        return (first, *lengths, channels) if is_last else (first, channels, *lengths)

    return ConvProblem(
        shape(flags["n"], flags["c"], [flags[axis] for axis in axes]),
        shape(flags["k"], flags["c"] // flags["g"], [flags[_TAPS[axis]] for axis in axes]),
        flags["prec"],
        direction=flags["direction"],
        stride=along_axes("stride"),
        padding=list(zip(along_axes("lpad"), along_axes("rpad"), strict=True)),
        dilation=along_axes("dilation"),
        groups=flags["g"],
        layout=flags["layout"],
        schedule=schedule_of(flags),
    )


def _choose_kernel(trial: "Trial", problem: ConvProblem, flags: Mapping[str, Any]) -> None:
    arch, algo = trial.device.arch, flags["algo"]
    if flags["online"] and arch == CPU:
        raise click.UsageError(
            "--online compiles a GPU's kernel, and the CPU's are all built in; "
            "give --device a GPU, or a simulator such as sim:gfx942"
        )
    if trial.kernel is not None and algo is not None:
        raise click.UsageError("--kernel and the algo each name a kernel; give one of them")
    if trial.kernel is None and (flags["online"] or algo is not None):
        found = explain(problem, arch, compute_units=trial.device.compute_units)
        trial.kernel = found.kernel  # It raises if none can serve.
        if algo is not None:
            if algo >= len(found.ranking):
                raise click.UsageError(
                    f"the algo is {algo}, but must be from 0 to {len(found.ranking) - 1}: "
                    f"so many kernels serve this problem on {arch}"
                )
            trial.kernel = found.ranking[algo].kernel
    if flags["online"]:
        _compile(trial, _named_kernel(trial, problem))


def _compile(trial: "Trial", kernel: Kernel) -> None:
    from ..._compile import compile_one
    from ..._generator.instance import recipe_of

    started = time.perf_counter()
    compiled = compile_one(kernel.config, trial.is_simulated)
    trial.notes["online"] = f"{compiled.path}, ready in {time.perf_counter() - started:.2f} s"
    # A twin without built-in code, so that the device loads that file.
    trial.kernel = wrap(new_kernel(recipe_of(kernel.config).row))


def _log(trial: "Trial", workload: "ConvWorkload") -> None:
    from ..._measuring.workload import downloaded

    tensors = (*workload.inputs, downloaded(workload.run(trial.kernel)))
    for name, tensor in zip(_TENSORS[workload.problem.op], tensors, strict=True):
        click.echo(f"{name} {tensor.shape}:\n{tensor}", err=trial.prints_json)
