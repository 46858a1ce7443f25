"""Makes the object file that gives a C++ program the kernels that it declares."""

import functools
import hashlib
import json
import os
import sys
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from . import ck_words
from .config import ATTENTION_OPS, CONV_OPS
from .declarations import built_in_recipes, kernels_of, read_declarations
from .elementwise import COPY_OPS
from .errors import BuildError, ConfigError
from .instance import FAMILY_OF_OP
from .json_text import read_json
from .kernel_sets import KernelSet, read_set
from .paths import INCLUDE_DIR
from .recipe import GpuRecipe
from .targets import gpu_targets
from .toolchain import Compiler, Report, SimulatorCompiler, device_compiler, run_tool

MAX_KERNELS = 256
# Gives the code's file, and the compiler's report.
Compile = Callable[[GpuRecipe, Compiler], tuple[Path, Report]]

_NORMAL_PRIORITY = 1
# What the planner of each operation, a reference on the device and a benchmark may launch.
_HELPERS = {
    "gemm": ("expect", "compare"),
    **dict.fromkeys(CONV_OPS, ("rearrange",)),
    **dict.fromkeys(ATTENTION_OPS, ("attention_merge",)),
    "attention_kvcache": ("attention_merge", "attention_append"),
    "attention_backward": ("attention_statistics", "attention_dsinks"),
}
_BACKWARD_HELPERS_OF_A_TYPE = ("dbias", "attention_round_dq")


@dataclass(frozen=True, kw_only=True)
class Settings:
    cxx: tuple[str, ...]
    """The host's compiler, with any flags."""
    built_targets: Sequence[str]
    """The library's, which has their helpers."""
    families: Collection[str]
    targets: Sequence[str] = ()
    """What ANY means. By default those built, or else CK's default."""
    kernel_sets: Sequence[Path] = ()
    max_kernels: int = MAX_KERNELS
    simulator: bool = True
    clang: str | None = None
    nvcc: str | None = None


def make_kernels_object(
    objects: Sequence[Path], output: Path, settings: Settings, compile_kernel: Compile
) -> None:
    """Reports each set on standard output, and corrections and other warnings on standard error."""
    sets = _read_sets(objects, settings)
    recipes = {name: recipe for each in sets.values() for name, (recipe, _) in each.kernels.items()}
    if len(recipes) > settings.max_kernels:
        raise ConfigError(
            f"the declarations give {len(recipes)} kernels, and the limit is "
            f"{settings.max_kernels}: use fewer wildcards, or raise MAX_KERNELS in CMake or "
            "--max-kernels of `ck-tile compile`"
        )
    jobs = _jobs([each for each in recipes.values() if isinstance(each, GpuRecipe)], settings)
    pool = ThreadPoolExecutor(len(os.sched_getaffinity(0)))
    try:
        compiled = list(pool.map(lambda job: compile_kernel(*job), jobs))
    finally:
        pool.shutdown(cancel_futures=True)

    code = []
    for (recipe, compiler), (path, report) in zip(jobs, compiled, strict=True):
        if spills := report.get("spills"):
            _warn(f"{recipe.name} spills {spills} registers, which slows it")
        code.append((recipe.name, isinstance(compiler, SimulatorCompiler), path))
    source = output.with_suffix(".cpp")
    source.write_text(_glue(sets, code), encoding="utf-8")
    flags = ["-x", "c++", "-fPIC", f"-I{INCLUDE_DIR}", "-std=c++20", "-c"]
    run_tool([*settings.cxx, *flags, str(source), "-o", str(output)])


def _warn(text: str) -> None:
    print(f"warning: {text}", file=sys.stderr)


def _read_sets(objects: Sequence[Path], settings: Settings) -> dict[str, KernelSet]:
    targets = settings.targets or settings.built_targets or [ck_words.DEFAULT_TARGET]
    sets = {
        name: kernels_of(name, declared, targets)
        for name, declared in read_declarations(objects).items()
    }
    for file in settings.kernel_sets:
        parse = functools.partial(read_json, file)
        found = read_set(parse, targets=targets, ck_targets=targets, corrects=True)
        joined = sets.setdefault(found.name or file.stem, KernelSet(found.source))
        joined.notes += found.notes
        joined.pruned.counts += found.pruned.counts
        for recipe, priority in found.kernels.values():
            if recipe.op in _HELPERS:
                joined.add(recipe, priority)
            else:
                joined.notes.append(f"{file}: {recipe.name} is left out, as C++ has no {recipe.op}")

    for name, found in sets.items():
        for note in found.notes:
            _warn(note)
        for recipe, _ in found.kernels.values():
            if (family := FAMILY_OF_OP[recipe.op]) not in settings.families:
                raise ConfigError(
                    f"{found.source} has {recipe.name}, but the library was built without "
                    f"{family}: add it to CK_TILE_OPS"
                )
        count = len(found.kernels)
        pruned = f"; {found.pruned}" if found.pruned else ""
        print(f"Kernel set {name}: {count} kernel{'s' * (count != 1)}{pruned}")
    return sets


def _jobs(recipes: Sequence[GpuRecipe], settings: Settings) -> list[tuple[GpuRecipe, Compiler]]:
    jobs: list[tuple[GpuRecipe, Compiler]] = []
    for arch in dict.fromkeys(recipe.arch for recipe in recipes):
        own = [recipe for recipe in recipes if recipe.arch == arch]
        helpers = _helpers_of(own, arch)
        target = gpu_targets()[arch]
        simulates = settings.simulator and target.backend == "hip"
        if simulates:
            simulator = SimulatorCompiler(settings.cxx, arch)
            jobs += [(recipe, simulator) for recipe in [*own, *helpers] if recipe.op != "sweep"]
        try:
            program = settings.clang if target.backend == "hip" else settings.nvcc
            compiler = device_compiler(target, program)
        except BuildError as error:
            if not simulates or settings.clang or os.environ.get("CK_TILE_HIP_COMPILER"):
                raise
            _warn(f"the {arch} kernels will run only in the simulator, as {error}")
            continue
        lacking = own if arch in settings.built_targets else [*own, *helpers]
        jobs += [(recipe, compiler) for recipe in lacking]
    return jobs


def _helpers_of(recipes: Sequence[GpuRecipe], arch: str) -> list[GpuRecipe]:
    ops = {*COPY_OPS, "sweep"}.union(*(_HELPERS[recipe.op] for recipe in recipes))
    types = {recipe.dtype for recipe in recipes if recipe.op == "attention_backward"}
    return [
        helper
        for helper in built_in_recipes(arch, [*ops, *_BACKWARD_HELPERS_OF_A_TYPE])
        if isinstance(helper, GpuRecipe) and (helper.op in ops or helper.dtype in types)
    ]


def _literal(text: str) -> str:
    """Octal, as any byte may be in a path or in the name of a file's set."""
    data = text.encode(errors="surrogateescape")
    plain = (chr(b) if 32 <= b < 127 and b not in b'"\\?' else f"\\{b:03o}" for b in data)
    return f'"{"".join(plain)}"'


def _glue(sets: dict[str, KernelSet], code: Sequence[tuple[str, bool, Path]]) -> str:
    assembly, symbols, calls = [".pushsection .rodata"], [], []
    for index, (name, is_simulated, path) in enumerate(code):
        # Several of these objects may be linked together.
        label = f"ckt_code_{index}"
        assembly += [f"{label}_begin:", f".incbin {_literal(str(path))}", f"{label}_end:"]
        symbols.append(
            f'extern "C" [[gnu::visibility("hidden")]] const char {label}_begin[], {label}_end[];\n'
        )
        flag = json.dumps(is_simulated)
        calls.append(f'add_generated_code("{name}", {flag}, {label}_begin, {label}_end);')
    for name, found in sets.items():
        calls.append(f"add_generated_kernel({_literal(name)}, nullptr, 0);")
        # Only a file gives priorities.
        is_ranked = any(priority for _, priority in found.kernels.values())
        for recipe, given in found.kernels.values():
            priority = max(min(given, 2**31 - 1), 1 - 2**31) if is_ranked else _NORMAL_PRIORITY
            calls.append(f'add_generated_kernel({_literal(name)}, "{recipe.row}", {priority});')
    # A compiler launcher cannot see what .incbin reads.
    digest = hashlib.sha256(b"".join(path.read_bytes() for *_, path in code)).hexdigest()
    lines = "".join(f"    {_literal(line + chr(10))}\n" for line in [*assembly, ".popsection"])
    body = "".join(f"  {call}\n" for call in calls)
    return (
        f'#include "ckt/dispatcher/generated.hpp"\n\nstatic_assert(true, "{digest}");\n'
        f"asm(\n{lines});\n{''.join(symbols)}\n"
        "// Before the program's own static objects, which may use the kernels.\n"
        "[[gnu::constructor(101)]] static void add_generated() {\n"
        f"  using namespace ckt::dispatcher::detail;\n{body}}}\n"
    )
