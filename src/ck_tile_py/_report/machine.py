"""What a report says of the machine. No fact names a person, a host or a path."""

import contextlib
import ctypes
import getpass
import os
import platform
import re
import socket
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from .. import _measure, _runtime
from .._devices import built_targets, devices
from .._errors import BuildError
from .._generator.cpu import ISAS
from .._lookup import kernels_of
from . import peers
from .tasks import Entry, Task

# They change which code runs, or how fast, and hold only numbers.
_SETTINGS = ("HSA_OVERRIDE_GFX_VERSION", "HSA_XNACK", "CK_TILE_NUM_THREADS", "OMP_NUM_THREADS")
_VERSION = r"\d+(?:\.\d+)+"
_LONGEST_MESSAGE = 2000


def anonymous(text: str) -> str:
    """Without paths, or the names of this host and user, and cut to a bearable length."""
    folders = {str(Path("~").expanduser()), str(Path.cwd())} - {"/"}
    for folder in sorted(folders, key=len, reverse=True):  # These may have spaces.
        text = text.replace(folder, "/folder")
    text = re.sub(r"""[^\s'"(\[=,]*/[^\s'":,)\]]+""", "<path>", text)
    names = [socket.gethostname(), socket.gethostname().partition(".")[0]]
    with contextlib.suppress(KeyError, OSError):
        names.append(getpass.getuser())
    for name in filter(None, names):
        text = re.sub(rf"(?<!\w){re.escape(name)}(?!\w)", "<name>", text)
    half = _LONGEST_MESSAGE // 2
    return text if len(text) <= _LONGEST_MESSAGE else f"{text[:half]} ... {text[-half:]}"


def machine_facts(device: _measure.Device) -> Entry:
    """Call it after the device was opened."""
    model = re.search(r"^model name\s*: (.*)", _text_of("/proc/cpuinfo"), re.MULTILINE)
    facts: Entry = {
        "cpu": model[1] if model else None,
        "cpu_threads": devices()[0].compute_units,
        "instruction_sets": list(filter(_runtime.cpu_supports, ISAS)),
        "architecture": platform.machine(),
        # The rest of a release can name whoever built the kernel.
        "linux": _version_in(platform.release()),
        "libc": " ".join(platform.libc_ver()),
        "python": platform.python_version(),
        "numpy": np.__version__,
        "built_targets": built_targets(),
        "settings": {name: _number_in(name) for name in _SETTINGS if name in os.environ},
    }
    if device.arch.startswith("gfx") and device.is_gpu:
        chosen = os.environ.get("CK_TILE_HIP_LIBRARY")
        facts |= {
            "driver": _version_in(_text_of("/sys/module/amdgpu/version")),
            "hip_runtime": _asked(chosen or _loaded("libamdhip64"), "hipRuntimeGetVersion"),
            "hip_library_was_named": bool(chosen),
            "kernel_compiler": _compiler_of(device.arch),
        }
    elif device.is_gpu:
        facts |= {
            "driver": _version_in(_text_of("/proc/driver/nvidia/version")),
            "cuda": _asked(_loaded("libcuda.so"), "cuDriverGetVersion"),
            "kernel_compiler": _compiler_of(device.arch),
        }
    return facts


@dataclass(frozen=True)
class PyTorchFacts(Task):
    section = "pytorch"

    def heading(self) -> Entry:
        return {"version": None, "is_peer": False}

    def run(self, device: str) -> Iterator[Entry]:
        if torch := peers.pytorch():
            yield {
                "version": str(torch.__version__),
                "hip": torch.version.hip,
                "cuda": torch.version.cuda,
                "cpu_threads": torch.get_num_threads(),
                "is_peer": bool(peers.pytorch_device(_measure.device_named(device))),
            }


def _version_in(text: str) -> str | None:
    found = re.search(_VERSION, text)
    return found[0] if found else None


def _text_of(path: str) -> str:
    try:
        return Path(path).read_text(encoding="utf-8", errors="replace")
    except OSError:
        return ""


def _number_in(variable: str) -> str | None:
    value = os.environ[variable]
    return value if re.fullmatch(r"[\d.]+", value) else None


def _loaded(name: str) -> str | None:
    """The path of a library that this process has open."""
    maps = _text_of("/proc/self/maps")
    found = re.search(rf"/.*/{re.escape(name)}[^/\n]*$", maps, re.MULTILINE)
    return found[0] if found else None


def _asked(library: str | None, function: str) -> int | None:
    version = ctypes.c_int()
    with contextlib.suppress(OSError, AttributeError):
        if library and getattr(ctypes.CDLL(library), function)(ctypes.byref(version)) == 0:
            return version.value
    return None


def _compiler_of(arch: str) -> str | None:
    """As it signed a code object."""
    with contextlib.suppress(BuildError):
        add = next(kernel for kernel in kernels_of(arch).values() if kernel.op == "add")
        if found := re.search(rf"(clang version|release) {_VERSION}".encode(), add.code_object):
            return found[0].decode()
    return None
