"""One run of a driver: checks a workload, times it, and reports."""

import json
import secrets
import sys
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import click

from ... import __version__, _measure
from ..._devices import devices
from ..._files import write_atomically
from ..._generator.config import KernelConfig, given_fields
from ..._generator.targets import CPU
from ..._kernel import Kernel, last_kernel
from ..._lookup import kernel_named
from ..._measuring import fills
from ..._measuring.survey import Row, entry_of
from ..._measuring.workload import Workload
from ..._problem_text import schedule_spelt
from ..._schedules import Schedule, SplitK, schedule_named
from ..kernel_options import config_of, fields_in
from ..output import require_writable

FORMAT_VERSION = 1
FILL_OF_INIT: dict[str, fills.Fill | None] = {"0": None, "1": fills.ramp, "2": fills.constant(1)}
_OUTPUT = "-"


class Trial:
    """`flags` are the command's. Whatever is wrong with the common ones raises before any work."""

    def __init__(self, flags: Mapping[str, Any], *, has_gpu_reference: bool = False) -> None:
        self._flags = flags
        present = devices()
        self.device_name: str = flags["device"] or present[:2][-1].name
        self.device = _measure.device_named(self.device_name)
        self.is_simulated = not self.device.is_gpu and self.device.arch != CPU
        self.seed: int = flags["seed"] or secrets.randbits(32) or 1
        self.kernel = _kernel(flags["kernel"], self.device.arch)
        self.notes: dict[str, str] = {}
        """Further lines of the report."""
        self._json = _json_place(flags["json"], flags["jsonfile"])
        if self._json not in (None, _OUTPUT):
            require_writable(Path(str(self._json)))

        self.against = CPU
        """The device that computes the right values."""
        if flags["v"] == "2":
            if has_gpu_reference and (self.device.arch != CPU or present[1:]):
                self.against = "gpu" if self.device.arch == CPU else self.device_name
            else:
                lack = "there is no GPU" if has_gpu_reference else "only GEMM has a check there"
                warnings.warn(f"-v=2 asks for a GPU, but {lack}; NumPy checks", stacklevel=1)

    @property
    def prints_json(self) -> bool:
        return self._json == _OUTPUT

    def run(self, workload: Workload, schedule: Schedule | None) -> None:
        """It ends the process, with the status 1 if the result is wrong."""
        flags, validation, timings = self._flags, None, None
        if flags["v"] == "0":
            workload.run(self.kernel)
        else:
            validation = workload.check(self.kernel)
        is_wrong, kernel = validation is not None and not validation, last_kernel()
        timing = {name: flags[name] for name in ("warmup", "repeat", "flush_cache")}
        timing["timer"] = flags["timer"] if self.device.is_gpu else "cpu"
        if not (is_wrong or self.is_simulated):
            timings = workload.time(self.kernel, **timing)

        name, scheduled = str(kernel or "none"), schedule._name if schedule else "auto"
        row = Row(
            workload.problem, name, scheduled, workload.bytes, workload.flops, validation, timings
        )
        if flags["kname"] and kernel:
            fields = given_fields(kernel.config).items()
            self.notes["config"] = " ".join(f"{field}={value}" for field, value in fields)
        if not self.prints_json:
            for heading, text in self._lines(row).items():
                click.echo(f"{heading:9} {text}")
        if self._json:
            self._write_json(row, timing)
        sys.exit(1 if is_wrong else 0)

    def _lines(self, row: Row) -> dict[str, str]:
        units = "threads" if self.device.arch == CPU else "compute units"
        lines = {
            "problem": str(row.problem),
            "device": f"{self.device_name}: {self.device.product}, "
            f"{self.device.compute_units} {units}",
            "kernel": row.kernel,
            "schedule": row.schedule,
            **self.notes,
        }
        if not self._flags["seed"]:
            lines["seed"] = str(self.seed)
        if row.timings:
            figures = (row.timings.median * 1e3, row.tflops or 0, row.gb_per_second or 0)
            lines["speed"] = "{:.5g} ms, {:.5g} TFLOP/s, {:.5g} GB/s".format(*figures)
            lines["timing"] = str(row.timings)
        elif self.is_simulated:
            lines["speed"] = "not timed, as the simulator's time says nothing of a GPU's"
        judge = "NumPy" if self.against == CPU else f"the plain kernel on {self.against}"
        is_checked = row.validation is not None
        return lines | {"result": f"{row.validation}, by {judge}" if is_checked else "not checked"}

    def _write_json(self, row: Row, timing: dict[str, Any]) -> None:
        facts = ("product", "arch", "compute_units")
        against = None if row.validation is None else self.against
        document = {
            "format_version": FORMAT_VERSION,
            "package_version": __version__,
            "device": {"name": self.device_name, **{n: getattr(self.device, n) for n in facts}},
            "simulated": self.is_simulated,
            "settings": {**timing, "seed": self.seed, "against": against},
            **entry_of(row),
            "time_ms": row.timings and row.timings.median * 1e3,
            "flops": row.flops,
            "bytes": row.bytes,
            "notes": self.notes,
        }
        text = json.dumps(document, indent=2, allow_nan=False)
        if self.prints_json:
            click.echo(text)
            return
        try:
            write_atomically(Path(str(self._json)), text + "\n")
        except OSError as error:
            raise click.ClickException(str(error)) from error


def _kernel(text: str | None, arch: str) -> Kernel | KernelConfig | None:
    if text in (None, "auto"):
        return None
    return config_of(fields_in(str(text))) if "=" in str(text) else kernel_named(str(text), arch)


def _json_place(value: str | None, file: str | None) -> str | None:
    """CK's -json is 0 or 1."""
    word = (value or "").lower()
    if word in ("0", "false"):
        return None
    if word in ("1", "true"):
        return file or _OUTPUT
    if value and file:
        raise click.UsageError(f"--json is {value!r} and -jsonfile is {file!r}; give one of them")
    return value or file


def schedule_of(flags: Mapping[str, Any], **others: Schedule | None) -> Schedule | None:
    """What -split_k or --schedule asks for, or else one of the flags in `others`."""
    asked = {
        **others,
        "split_k": flags["split_k"] and SplitK(flags["split_k"]),
        "schedule": flags["schedule"] and schedule_named(schedule_spelt(flags["schedule"])),
    }
    given = {f"-{name}": schedule for name, schedule in asked.items() if schedule}
    if len(given) > 1:
        raise click.UsageError(f"{' and '.join(given)} each set the schedule; give one of them")
    return next(iter(given.values()), None)
