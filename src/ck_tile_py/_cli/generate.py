import functools
import itertools
import json
import re
import shlex
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from .._errors import BuildError
from .._generator.config import (
    ATTENTION_OPS,
    CONV_OPS,
    FIELDS,
    OPS,
    SHAPES,
    KernelConfig,
    field_type,
    given_fields,
)
from .._generator.targets import CPU, canonical_arch
from .._kernel import Kernel
from .._lookup import kernels_of
from .._registry import Registry
from .ck_flags import CkCommand, Words, flag, switch, together
from .inspect_kernel import usual_arch
from .kernel_options import config_of

if TYPE_CHECKING:
    from .._generator.recipe import GpuRecipe

FORMAT_VERSION = 1
_VARIANTS = Words(
    *("forward fwd", "bwd_data backward_data bwdd", "bwd_weight backward_weight bwdw"),
    *("backward bwd", "kvcache splitkv pagedkv appendkv batch_prefill"),
    *("standard multi_d grouped batched stream_k streamk", "preshuffle"),
    lacking="multi_abd",
)
# The variants of each family, the usual one first, with their operations.
_OPS_OF = {
    "gemm": {"standard": "gemm", "preshuffle": "gemm"},
    "conv": dict(zip(("forward", "bwd_data", "bwd_weight"), CONV_OPS, strict=True)),
    "attention": dict(zip(("forward", "backward", "kvcache"), ATTENTION_OPS, strict=True)),
}
_OWN_FIELDS = [name for name in (*SHAPES, *FIELDS) if name not in ("op", "arch", "dtype", "layout")]
# CK's generators count waves in warp_m.
_ALIASES = {name: f"--{name.replace('wave_', 'warp-')}" for name in SHAPES["waves"]}
_SUFFIXES = {"hip": (".hip", ".hsaco"), "cuda": (".cu", ".cubin")}


def _field_flag(name: str) -> Any:
    spelt = f"--{name.replace('_', '-')} {_ALIASES.get(name, '')}"
    if name in FIELDS and field_type(name) is bool:
        return switch(spelt, None, "")
    return flag(spelt, str, None, "", metavar="MxN[xK]" if name in SHAPES else "VALUE")


@click.command(cls=CkCommand)
@together(
    flag("--output-dir --output -o", str, None, "The folder to write.", metavar="DIR"),
    flag("--op", Words(*OPS), (), "Default: that of the variant, else gemm.", multiple=True),
    flag("--variant --variants -v", _VARIANTS, (), "Of the operation.", multiple=True),
    flag("--datatype --dtype -d", str, (), "Default: fp16.", multiple=True),
    flag("--layout", str, (), "Of a GEMM, such as rcr. Default: all.", multiple=True),
    flag(
        "--ndim-spatial --ndim -n",
        click.IntRange(1, 3),
        (),
        "Of a convolution. The direct kernels do not serve 3.",
        multiple=True,
    ),
    flag(
        "--arch --gpu-target --device -a",
        str,
        (),
        "Any GPU target. Default: the GPU's, else the first that was built, else gfx942.",
        multiple=True,
    ),
    flag("--preselected", str, None, "One of CK's presets, such as fp16_rcr_essential."),
    flag("--config", click.Path(exists=True, dir_okay=False), None, "A file of kernels."),
    switch("--list --list-configs", False, "Name the kernels, and write nothing."),
    switch("--json", False, "Print JSON instead."),
    *map(_field_flag, _OWN_FIELDS),
)
def generate(**flags: Any) -> None:
    """Write the sources of kernels, and a script that compiles them.

    They are the built-in kernels of the operations, types and targets asked for; or those of a
    config's fields, as in --tile 128x128x64 --pipeline '*'; or those of a file.
    """
    from .._generator.instance import recipe_of
    from .._generator.recipe import GpuRecipe

    if not (flags["output_dir"] or flags["list"]):
        raise click.UsageError("give --output-dir, or --list")
    kernels = Registry._of("generated", _in_dimensions(_kernels(flags), flags["ndim_spatial"]))
    recipes = [r for r in (recipe_of(k.config) for k in kernels) if isinstance(r, GpuRecipe)]
    if not recipes:
        raise click.ClickException("no GPU kernel matches the flags")
    folder = None if flags["list"] else Path(flags["output_dir"])
    if folder:
        try:
            _write(folder, kernels, recipes)
        except OSError as error:
            raise click.ClickException(str(error)) from error

    files = {r.name: folder and str(folder / _files_of(r)[0]) for r in recipes}
    if flags["json"]:
        entries = [{"name": name, "source": path} for name, path in files.items()]
        click.echo(json.dumps({"format_version": FORMAT_VERSION, "kernels": entries}, indent=2))
    else:
        click.echo("\n".join(path or name for name, path in files.items()))
        click.echo(f"{len(files)} kernel{'s' * (len(files) != 1)}")


def _words(values: Iterable[str]) -> list[str]:
    return [word for value in values for word in value.split(",") if word]


def _arch(word: str) -> str:
    from .._measure import device_named

    is_device = word.startswith(("gpu", "sim:"))
    if (arch := device_named(word).arch if is_device else canonical_arch(word)) == CPU:
        raise click.UsageError("the CPU's kernels are functions of the library, with no sources")
    return arch


def _kernels(flags: Mapping[str, Any]) -> Iterator[Kernel]:
    archs = [_arch(word) for word in _words(flags["arch"])] or [usual_arch()]
    fields = [(name, flags[name]) for name in _OWN_FIELDS if flags[name] is not None]
    # A fourth letter is the order of the D tensors, which every kernel takes.
    layouts = [re.sub("^([rc]{3})[rc]$", r"\1", word) for word in _words(flags["layout"])]
    dtypes = _words(flags["datatype"])
    if sources := [name for name in ("config", "preselected") if flags[name]]:
        others = [*sources[1:], *(name for name, _ in fields), *["op"] * bool(flags["op"])]
        if others:
            raise click.UsageError(f"--{sources[0]} says which kernels, so --{others[0]} cannot")
        words = {"datatype": dtypes, "layout": layouts, "variant": flags["variant"]}
        given = {name: values for name, values in words.items() if values}
        for arch in archs:
            if flags["preselected"]:
                yield from _of_preset(flags["preselected"], arch, given)
                continue
            for found in _of_file(flags["config"], arch, given):
                yield from found.filter(arch=arch) if flags["arch"] else found
        return
    dtypes = dtypes or ["fp16"]
    for (op, variant), arch, dtype in itertools.product(_operations(flags), archs, dtypes):
        own = [*fields, *[("pipeline", "preshuffle")] * (variant == "preshuffle")]
        for layout in layouts or (None,):
            identity = [("op", op), ("arch", arch), ("dtype", dtype), ("layout", layout)]
            yield from _matches([*identity, *own], is_built_in=not fields)


def _of_file(path: str, arch: str, given: Mapping[str, Sequence[str]]) -> Iterator[Registry]:
    """The sweeps of CK's generators leave the type, the layout and the variant to the flags."""
    from .._generator.json_text import parse_json, read_json

    if not given:
        yield Registry.load(path, arch=arch)
        return
    keys = read_json(path).keys
    if stated := [name for name in given if name in keys or "tile_config" not in keys]:
        raise click.UsageError(f"--{stated[0]} may join only a sweep that lacks it, unlike {path}")
    document = json.loads(Path(path).read_bytes())
    for values in itertools.product(*given.values()):
        text = json.dumps(document | dict(zip(given, values, strict=True)))
        yield Registry._read(functools.partial(parse_json, text, path), "generated", arch)


def _of_preset(preset: str, arch: str, given: Mapping[str, Sequence[str]]) -> list[Kernel]:
    from ..compat._gemm_codegen import preset_configs
    from ..compat._gemm_correction import configured

    configs = preset_configs(preset, arch)
    for name, values in given.items():
        if name == "variant" or not all(f"_{each}_" in f"_{preset}" for each in values):
            raise click.UsageError(f"--{name} is {' '.join(values)}, but the preset is {preset}")
    return [configured(config).kernel for config in configs]


def _operations(flags: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """Each with its variant."""
    ops, variants = flags["op"], flags["variant"]
    if not variants:
        yield from ((op, "") for op in ops or ["conv" if flags["ndim_spatial"] else "gemm"])
    for variant, op in itertools.product(variants, ops or [None]):
        families = [family for family, known in _OPS_OF.items() if variant in known]
        if op not in (None, *families):
            raise click.UsageError(
                f"--variant {variant} is of {' and '.join(families)}, but --op is {op}"
            )
        yield _OPS_OF[op or families[0]][variant], variant


def _matches(fields: list[tuple[str, Any]], is_built_in: bool) -> Registry:
    from .._generator.ck_conv import with_fitted_tile
    from .._generator.ck_words import types_on

    config = config_of(fields)
    if config.op == "gemm":
        types = {name: value for name in ("dtype", "dtype_b") if (value := getattr(config, name))}
        encoded: dict[str, Any] = dict(types_on(str(config.arch), types))
        config = replace(config, **encoded)
    if config.op in CONV_OPS:
        notes: list[str] = []
        config = KernelConfig(**with_fitted_tile(given_fields(config), notes))
        for note in notes:
            warnings.warn(note, stacklevel=1)
    if config.problems():
        config, corrections = config.resolve()
        for correction in corrections:
            warnings.warn(f"corrected {correction}", stacklevel=1)
    elif is_built_in:
        ours = Registry._of("built-in", kernels_of(str(config.arch)).values())
        if found := ours.filter(**vars(config)):
            return found
    return Registry().add(config)


def _in_dimensions(kernels: Iterable[Kernel], dimensions: tuple[int, ...]) -> Iterator[Kernel]:
    from .._generator.narrow_conv import PIPELINES

    for kernel in kernels:
        if dimensions and kernel.op not in CONV_OPS:
            raise click.UsageError(f"--ndim-spatial is of convolution, but not of {kernel.op}")
        if min(dimensions, default=1) < 3 or kernel.config.pipeline not in PIPELINES:
            yield kernel


def _files_of(recipe: "GpuRecipe") -> list[str]:
    """Its source and its code object."""
    return [recipe.name + suffix for suffix in _SUFFIXES[recipe.target.backend]]


def _write(folder: Path, kernels: Registry, recipes: "list[GpuRecipe]") -> None:
    from .._generator.toolchain import device_compiler

    folder.mkdir(parents=True, exist_ok=True)
    lines, lacks = ["#!/bin/sh", "set -e", 'cd "$(dirname "$0")"'], {}
    for recipe in recipes:
        source, code = map(Path, _files_of(recipe))
        (folder / source).write_text(recipe.source, encoding="utf-8")
        try:
            lines += map(shlex.join, device_compiler(recipe.target).steps(source, code))
        except BuildError as error:
            lacks[recipe.arch] = f"build.sh leaves out {recipe.arch}, as {error}"
    for lack in lacks.values():
        warnings.warn(lack, stacklevel=1)
        lines += [f"echo {shlex.quote(lack)} >&2"]
    script = folder / "build.sh"
    script.write_text("\n".join([*lines, *["exit 1"] * bool(lacks), ""]), encoding="utf-8")
    script.chmod(script.stat().st_mode | 0o111)
    kernels.save(folder / "kernels.json")
