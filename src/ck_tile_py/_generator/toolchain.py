"""Finds compilers, and holds the one command by which each kind of code is compiled."""

import functools
import importlib.util
import os
import re
import shlex
import shutil
import subprocess
import tempfile
from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from .errors import BuildError
from .paths import INCLUDE_DIR
from .targets import Target, gpu_targets

Report = dict[str, int]

_COMMON_FLAGS = ("-std=c++20", f"-I{INCLUDE_DIR}")
# The drivers of nvcc and clang take further flags from these.
_FLAG_VARIABLES = ("NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS", "NVCC_CCBIN", "CCC_OVERRIDE_OPTIONS")


@dataclass(frozen=True)
class Compiler(ABC):
    """`command` starts the compiler; `arch` is what it compiles for."""

    command: tuple[str, ...]
    arch: str

    # The flags to swap, or to drop, in the first step so that it writes assembly.
    assembly_flags: ClassVar[dict[str, str]]

    @abstractmethod
    def steps(self, source: Path, output: Path) -> list[list[str]]:
        """The commands. The first one can write a depfile."""

    def read_report(self, messages: str, source: Path) -> Report:
        """The kernel's resources, from the compiler's messages."""
        return {}

    def depfile_flags(self, depfile: str, rule: str) -> list[str]:
        return ["-MD", "-MF", depfile, "-MT", rule]

    def write_assembly(self, source: Path, output: Path) -> None:
        *compile_flags, _ = self.steps(source, output)[0]
        swapped = (self.assembly_flags.get(flag, flag) for flag in compile_flags)
        run_tool([*filter(None, swapped), str(output)])

    def assembly_of(self, source_text: str) -> str:
        with tempfile.TemporaryDirectory(prefix="ck_tile_py-") as folder:
            source = Path(folder) / "kernel.src"
            source.write_text(source_text, encoding="utf-8")
            self.write_assembly(source, source.with_suffix(".s"))
            return source.with_suffix(".s").read_text(encoding="utf-8")

    def identity(self) -> str:
        """Changes whenever the compiler or a flag does."""
        status = Path(self.command[0]).stat()
        version = _version_of(self.command, status.st_ctime_ns, status.st_size)
        flags = [os.environ.get(name, "") for name in _FLAG_VARIABLES]
        return f"{version}{flags}{self.steps(Path('source'), Path('output'))}"

    def compile(
        self,
        source: Path,
        output: Path,
        depfile: Path | None = None,
        temporaries: Path | None = None,
    ) -> Report:
        """`temporaries` takes the compiler's own, which it leaves behind if it is killed."""
        steps = self.steps(source, output)
        if depfile:
            steps[0] += self.depfile_flags(str(depfile), str(output).replace(" ", "\\ "))
        environment = {**os.environ, "TMPDIR": str(temporaries)} if temporaries else None
        return self.read_report("".join(run_tool(step, environment) for step in steps), source)


class HipCompiler(Compiler):
    assembly_flags: ClassVar = {"-Xclang": "", "-emit-obj": ""}

    def steps(self, source: Path, output: Path) -> list[list[str]]:
        program = Path(self.command[0])
        if program.name == "zig":
            headers = ["-nostdinc", "-isystem", str(program.parent / "lib" / "include")]
            linker = [str(program), "ld.lld"]
        else:
            headers = ["-nostdlibinc"]
            linker = [run_tool([*self.command, "-print-prog-name=ld.lld"]).strip()]
        relocatable = str(output.with_suffix(".o"))
        return [
            [
                *self.command,
                *("-x", "hip", "-O3", *_COMMON_FLAGS, "-ffreestanding", *headers),
                *(f"--offload-arch={self.arch}", "--cuda-device-only", "--no-gpu-bundle-output"),
                # Version 6, clang's default, would need ROCm 6.3.
                *("-nogpuinc", "-nogpulib", "-mcode-object-version=5"),
                *("-Rpass-analysis=kernel-resource-usage", "-fno-caret-diagnostics"),
                # Stops before the link, which zig's driver cannot run.
                *("-S", "-Xclang", "-emit-obj", str(source), "-o", relocatable),
            ],
            [*linker, "-shared", "--no-undefined", relocatable, "-o", str(output)],
        ]

    def depfile_flags(self, depfile: str, rule: str) -> list[str]:
        # The driver drops -MF from a device-only compile.
        return [
            word
            for flag in ("-dependency-file", depfile, "-MT", rule)
            for word in ("-Xclang", flag)
        ]

    def read_report(self, messages: str, source: Path) -> Report:
        def figure(label: str) -> int:
            return _figure(rf"{label}: (\d+)", messages, source)

        accumulation = figure(" AGPRs") if gpu_targets()[self.arch].is_cdna else 0
        return {
            "vgprs": figure(" VGPRs") + accumulation,
            "sgprs": figure("SGPRs"),
            "spills": max(figure("VGPRs Spill"), figure(r"ScratchSize \[bytes/lane\]") // 4),
            "occupancy": figure(r"Occupancy \[waves/SIMD\]"),
        }


class CudaCompiler(Compiler):
    assembly_flags: ClassVar = {"-cubin": "-ptx"}

    def steps(self, source: Path, output: Path) -> list[list[str]]:
        virtual = self.arch.replace("sm", "compute")
        return [
            [
                *self.command,
                *("-x", "cu", "-cubin", "-O3", *_COMMON_FLAGS, "--expt-relaxed-constexpr"),
                *(f"-gencode=arch={virtual},code={self.arch}", "-Xptxas=-v"),
                *(str(source), "-o", str(output)),
            ]
        ]

    def read_report(self, messages: str, source: Path) -> Report:
        # ptxas only warns when it serialises wgmma or ignores setmaxnreg.
        if "Potential Performance Loss" in messages:
            raise BuildError(f"ptxas could not compile {source.stem} as written:\n{messages}")
        return {
            "vgprs": _figure(r"Used (\d+) registers", messages, source),
            "sgprs": 0,
            "spills": _figure(r"(\d+) bytes stack frame", messages, source) // 4,
        }


class SimulatorCompiler(Compiler):
    assembly_flags: ClassVar = {"-shared": "-S"}

    def steps(self, source: Path, output: Path) -> list[list[str]]:
        return [
            [
                *self.command,
                *("-x", "c++", "-O2", *_COMMON_FLAGS, "-DCKT_SIMULATE", "-fno-strict-aliasing"),
                *("-fPIC", "-shared", "-fvisibility=hidden", str(source), "-o", str(output)),
            ]
        ]


def device_compiler(target: Target, program: str | None = None) -> Compiler:
    """`program` overrides the search."""
    if target.backend == "cuda":
        return CudaCompiler((_find_nvcc(target.name, program),), target.name)
    found = _find_clang(target.name, program)
    return HipCompiler((found, "clang") if Path(found).name == "zig" else (found,), target.name)


def simulator_compiler(target: Target) -> Compiler:
    chosen = shlex.split(os.environ.get("CXX", ""))
    found = _first_program(*(chosen[:1] or ["c++", "g++", "clang++"]))
    if not found:
        raise BuildError(
            f"the simulator needs a C++20 compiler, and {chosen[0] if chosen else 'c++'} was not "
            "found: install GCC or Clang, or name one in CXX"
        )
    return SimulatorCompiler((found, *chosen[1:]), target.name)


def _find_clang(arch: str, program: str | None) -> str:
    if chosen := program or os.environ.get("CK_TILE_HIP_COMPILER"):
        return _require_program(chosen, "CK_TILE_HIP_COMPILER")
    ziglang = importlib.util.find_spec("ziglang")
    zig = [str(Path(ziglang.origin).with_name("zig"))] if ziglang and ziglang.origin else []
    rocm = os.environ.get("ROCM_PATH", "/opt/rocm")
    if found := _first_program(*zig, f"{rocm}/llvm/bin/clang"):
        return found
    raise BuildError(
        f"compiling for {arch} needs a compiler: run `pip install ziglang`, "
        "or name ROCm's or LLVM's clang in CK_TILE_HIP_COMPILER"
    )


def _find_nvcc(arch: str, program: str | None) -> str:
    if chosen := program or os.environ.get("CUDACXX"):
        return _require_program(chosen, "CUDACXX")
    home = os.environ.get("CUDA_HOME", "/usr/local/cuda")
    if found := _first_program("nvcc", f"{home}/bin/nvcc"):
        return found
    raise BuildError(
        f"compiling for {arch} needs nvcc: install the CUDA toolkit, 12.4 or later, "
        "and put nvcc on PATH or name it in CUDACXX"
    )


def _first_program(*names: str) -> str | None:
    return next(filter(None, map(shutil.which, names)), None)


def _require_program(name: str, setting: str) -> str:
    if found := shutil.which(name):
        return found
    raise BuildError(f"{setting} is {name!r}, which is not a program")


@functools.cache
def _version_of(command: tuple[str, ...], _changed_at: int, size: int) -> str:
    """A wrapper script may add flags, so its text counts too."""
    with Path(command[0]).open("rb") as program:
        start = program.read(1 << 16)
    script = start if start.startswith(b"#!") else b""
    return f"{run_tool([*command, '--version'])}{size} {script!r}"


def run_tool(command: list[str], environment: dict[str, str] | None = None) -> str:
    try:
        done = subprocess.run(
            command, capture_output=True, text=True, errors="replace", env=environment, check=False
        )
    except OSError as error:
        raise BuildError(f"{command[0]} could not be started: {error}") from error
    if done.returncode:
        lines = (done.stdout + done.stderr).splitlines()
        messages = "\n".join(line for line in lines if "remark:" not in line)
        ending = f"was ended by signal {-done.returncode}" if done.returncode < 0 else "failed"
        raise BuildError(f"{shlex.join(command)}\n{ending}:\n{messages}")
    return done.stdout + done.stderr


def _figure(pattern: str, messages: str, source: Path) -> int:
    if found := re.search(pattern, messages):
        return int(found[1])
    raise BuildError(f"the compiler's report on {source.stem} lacks {pattern!r}:\n{messages}")
