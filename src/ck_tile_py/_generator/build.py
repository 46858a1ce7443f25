"""What CMake runs: `plan` when it configures, `compile` for a kernel, `declare` for a program."""

import argparse
import functools
import json
import sys
from pathlib import Path

from .errors import BuildError, ConfigError
from .targets import gpu_targets, parse_gpu_targets
from .toolchain import device_compiler

# Some kernels take every register, so another version's few spills must not stop an installation.
_CHECKED_NVCC = "release 13.0,"


def _write_if_changed(path: Path, text: str) -> None:
    """Leaves an unchanged file's time alone, so that nothing is rebuilt for it."""
    if not path.exists() or path.read_text(encoding="utf-8") != text:
        path.write_text(text, encoding="utf-8")


def _plan(options: argparse.Namespace) -> None:
    # Not at the top, as every kernel's compile would pay for them.
    from .build_sets import check_ops, find_sets, read_recipes
    from .detect import build_targets
    from .instance import FAMILY_OF_OP
    from .paths import INSTANCES_DIR
    from .recipe import GpuRecipe
    from .tables import family_table, gpu_table, target_table

    families = check_ops(options.ops)
    users_files = find_sets(options.kernel_sets, options.source_dir)
    folder: Path = options.output
    folder.mkdir(parents=True, exist_ok=True)
    built = []
    lenient = set()
    variables = {"CKT_FAMILIES": ";".join(families)}
    for arch in build_targets(options.targets):
        target = gpu_targets()[arch]
        try:
            compiler = device_compiler(
                target, options.clang if target.backend == "hip" else options.nvcc
            )
        except BuildError as error:
            if options.targets is not None:
                raise
            print(f"The {arch} GPU of this machine is left out: {error}", file=sys.stderr)
            continue
        built.append(arch)
        if target.backend == "cuda" and _CHECKED_NVCC not in compiler.identity():
            lenient.add(arch)
        variables[f"CKT_COMPILER_{arch}"] = compiler.command[0]
        _write_if_changed(folder / f"{arch}.command", compiler.identity())

    _write_if_changed(folder / "target_table.cpp", target_table(built))
    variables["CKT_BUILT_TARGETS"] = ";".join(built)
    isas = options.isas.split(",")
    our_files = sorted(set(INSTANCES_DIR.glob("*.json")) - {INSTANCES_DIR / "targets.json"})
    ours = read_recipes(our_files, built, isas, families, are_users=False)
    users = read_recipes(users_files, built, isas, families, are_users=True)
    variables["CKT_KERNEL_SET_FILES"] = ";".join(map(str, users_files))
    variables |= {
        f"CKT_FLAGS_{name}": "--may-spill"
        for name, recipe in (ours | users).items()
        if name not in ours or recipe.arch in lenient
    }
    for family in families:
        recipes = [r for r in (ours | users).values() if FAMILY_OF_OP[r.op] == family]
        _write_if_changed(folder / f"{family}_table.cpp", gpu_table(family, recipes, built, folder))
        _write_if_changed(folder / f"{family}_family.cpp", family_table(family, recipes))
        for arch in built:
            kernels = [r for r in recipes if r.arch == arch and isinstance(r, GpuRecipe)]
            for kernel in kernels:
                _write_if_changed(folder / f"{kernel.name}.src", kernel.source)
            variables[f"CKT_KERNELS_{family}_{arch}"] = ";".join(kernel.name for kernel in kernels)
    lines = (f"set({name} [==[{value}]==])\n" for name, value in variables.items())
    _write_if_changed(folder / "plan.cmake", "".join(lines))


def _compile(options: argparse.Namespace) -> None:
    source: Path = options.source
    output = source.with_suffix(".bin")
    compiler = device_compiler(gpu_targets()[options.arch], options.compiler)
    try:
        report = compiler.compile(source, output, source.with_suffix(".d"))
        if report["spills"]:
            spills = f"{source.stem} spills {report['spills']} registers"
            if not options.may_spill:
                raise BuildError(f"{spills}; no built-in kernel may")
            print(f"warning: {spills}, which slows it", file=sys.stderr)
    except BuildError:
        output.unlink(missing_ok=True)
        raise
    source.with_suffix(".json").write_text(json.dumps(report), encoding="utf-8")


def _declare(options: argparse.Namespace) -> None:
    from .program import MAX_KERNELS, Settings, make_kernels_object
    from .store import compile_stored

    settings = Settings(
        cxx=(options.cxx,),
        built_targets=parse_gpu_targets(options.built_targets),
        families=options.families.split(","),
        targets=parse_gpu_targets(options.targets),
        kernel_sets=options.kernel_set,
        max_kernels=options.max_kernels or MAX_KERNELS,
        simulator=not options.no_simulator,
        clang=options.clang or None,
        nvcc=options.nvcc or None,
    )
    options.output.parent.mkdir(parents=True, exist_ok=True)
    compile_kernel = functools.partial(compile_stored, options.store)
    make_kernels_object(options.objects, options.output, settings, compile_kernel)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True)

    plan = commands.add_parser("plan", help="write the sources, the tables and plan.cmake")
    plan.add_argument("--output", type=Path, required=True)
    plan.add_argument("--isas", required=True)
    plan.add_argument("--targets")
    plan.add_argument("--ops", default="")
    plan.add_argument("--kernel-sets", default="")
    plan.add_argument("--source-dir", type=Path, default=Path.cwd())
    plan.add_argument("--clang")
    plan.add_argument("--nvcc")
    plan.set_defaults(run=_plan)

    compile_one = commands.add_parser("compile", help="compile one source, and refuse spills")
    compile_one.add_argument("source", type=Path)
    compile_one.add_argument("--arch", required=True)
    compile_one.add_argument("--compiler")
    compile_one.add_argument("--may-spill", action="store_true")
    compile_one.set_defaults(run=_compile)

    declare = commands.add_parser("declare", help="build the kernels that some objects declare")
    declare.add_argument("objects", type=Path, nargs="+")
    declare.add_argument("--output", type=Path, required=True)
    declare.add_argument("--store", type=Path, required=True)
    declare.add_argument("--cxx", required=True)
    for setting in ("built-targets", "families", "targets", "clang", "nvcc"):
        declare.add_argument(f"--{setting}", default="")
    declare.add_argument("--kernel-set", type=Path, action="append", default=[])
    declare.add_argument("--max-kernels", type=int)
    declare.add_argument("--no-simulator", action="store_true")
    declare.set_defaults(run=_declare)

    options = parser.parse_args()
    try:
        options.run(options)
    except (BuildError, ConfigError) as error:
        sys.exit(str(error))
