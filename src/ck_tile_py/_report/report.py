"""Plans a report, runs it, and keeps its file up to date."""

import contextlib
import datetime
import json
import statistics
from collections import Counter
from pathlib import Path

from .. import __version__, _measure, _runtime, tuning
from .._errors import BuildError
from .._files import write_atomically
from .._generator.targets import CPU
from .._kernel import Kernel, compile_all
from .._lookup import kernels_of
from .._progress import progress_bar
from .kernel_problems import problems_for
from .machine import PyTorchFacts, anonymous, machine_facts
from .option_problems import option_problems
from .speed import speed_rows
from .tasks import Entry, KernelCheck, OptionCheck, SelftestCheck, Task
from .worker import TaskError, Worker

FORMAT_VERSION = 1
SECTIONS = ("selftest", "kernels", "options", "speed")
# Of the entry that is being worked on. It names the culprit if the whole machine goes down.
UNFINISHED = "unfinished"


class Report:
    def __init__(self, device: str, quick: bool) -> None:
        self._name, self._quick = device, quick
        self.device = _measure.device_named(device)
        self._is_simulated = not self.device.is_gpu and self.device.arch != CPU
        self.entries: dict[str, list[Entry]] = {section: [] for section in SECTIONS}
        self.pytorch: Entry | None = None
        facts = ("product", "arch", "compute_units")
        self._facts = {
            "format": "ck_tile_py report",
            "format_version": FORMAT_VERSION,
            "package_version": __version__,
            "date": datetime.datetime.now(datetime.timezone.utc).date().isoformat(),
            "quick": quick,
            "device": {name: getattr(self.device, name) for name in facts},
            "simulated": self._is_simulated,
            "tuned_problems": len(tuning.entries()),
            "machine": machine_facts(self.device),
        }
        self.tasks = self._plan()

    def kernels(self) -> list[Kernel]:
        """Those that this device can run. If quick, one of each operation, type and pipeline."""
        kernels = [
            kernel
            for kernel in kernels_of(self.device.arch).values()
            if not kernel.config.isa or _runtime.cpu_supports(kernel.config.isa)
            if kernel.op != "add"  # The selftest has these.
        ]
        kinds = {(k.op, k.config.dtype, k.config.pipeline): k for k in reversed(kernels)}
        return list(reversed(kinds.values())) if self._quick else kernels

    def _plan(self) -> list[Task]:
        # Faults of timing and of caches show only when every compute unit is busy.
        fills = self.device.is_gpu and not self._quick
        blocks = 2 * self.device.compute_units + 3 if fills else 0
        return [
            *SelftestCheck.all(),
            *(KernelCheck(k.name, p) for k in self.kernels() for p in problems_for(k, blocks)),
            *map(OptionCheck, option_problems()),
            *([] if self._is_simulated else speed_rows(self.device.arch, self._quick)),
        ]

    def run(self, path: Path) -> None:
        """The file is whole at all times, and has all that was found so far."""
        self._save(path)
        try:
            with contextlib.suppress(BuildError):  # Each failure shows again in its own entry.
                compile_all(self.kernels(), simulate=self._is_simulated)
            for section in SECTIONS:
                self._run_section(section, path)
        finally:
            self._save(path)

    def _run_section(self, section: str, path: Path) -> None:
        tasks = [task for task in self.tasks if task.section == section]
        # The checks do without PyTorch, which thus cannot spoil them.
        worker = Worker(self._name, with_pytorch=section == "speed")
        with contextlib.closing(worker), progress_bar(section, len(tasks)) as advance:
            if section == "speed" and tasks:
                self.pytorch = {}
                _fill(self.pytorch, PyTorchFacts(), worker)
            for task in tasks:
                entry = task.heading() | {"status": UNFINISHED}
                self.entries[section].append(entry)
                self._save(path)
                _fill(entry, task, worker)
                advance()

    def counts(self) -> Counter[str]:
        """Of each status."""
        return Counter(entry["status"] for entries in self.entries.values() for entry in entries)

    def ratios(self) -> dict[str, Entry]:
        """For each group of rows, the geometric mean of PyTorch's time over ours."""
        groups: dict[str, list[float | None]] = {}
        for entry in self.entries["speed"]:
            groups.setdefault(entry["group"], []).append(entry.get("ratio"))
        return {
            group: {
                "ratio": statistics.geometric_mean(known),
                "rows": len(known),
                "of": len(ratios),
            }
            for group, ratios in groups.items()
            if (known := [ratio for ratio in ratios if ratio])
        }

    def _save(self, path: Path) -> None:
        counts = self.counts()
        head = {
            **self._facts,
            "pytorch": self.pytorch,
            "complete": counts.total() - counts[UNFINISHED] == len(self.tasks),
            "planned": len(self.tasks),
            "counts": counts,
            "ratios": self.ratios(),
        }
        # An entry a line, for whoever reads it before sending it.
        members = [f' "{name}": {json.dumps(value)}' for name, value in head.items()]
        for section, entries in self.entries.items():
            lines = ",".join(f"\n  {json.dumps(entry, allow_nan=False)}" for entry in entries)
            members.append(f' "{section}": [{lines}\n ]')
        write_atomically(path, "{\n" + ",\n".join(members) + "\n}\n")


def _fill(entry: Entry, task: Task, worker: Worker) -> None:
    entry |= task.heading()
    try:
        for fields in worker.run(task):
            entry |= fields
    except TaskError as error:
        if entry.get("status", UNFINISHED) == UNFINISHED:
            entry |= {"status": error.status, "message": anonymous(str(error))}
        else:
            # Ours has been checked and timed by then.
            entry["comparison_failure"] = anonymous(str(error))
