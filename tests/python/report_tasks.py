"""Tasks that misbehave. The report's worker imports them from here."""

import os
import signal
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import ck_tile_py as ck
from ck_tile_py._measuring.workload import GemmWorkload
from ck_tile_py._report.tasks import OptionCheck, Task

PROBLEM = ck.GemmProblem(5, 6, 7, "fp32")


@dataclass(frozen=True)
class Misbehaving(Task):
    section = "options"
    how: str
    patience: float = 300

    def heading(self):
        return {"problem": self.how}

    def run(self, device):
        if self.how == "wrong":
            right = GemmWorkload.run
            GemmWorkload.run = lambda self, *given: right(self, *given).fill(0)
            yield from OptionCheck(PROBLEM).run(device)
            GemmWorkload.run = right
        if self.how == "refused":
            raise ck.UnsupportedError("not here")
        if self.how == "raises":
            raise ck.DeviceError(f"{Path.home()}/lib/secret.so failed for {os.environ['LOGNAME']}")
        if self.how == "crashes later":
            yield {"status": "passed", "seconds": 1.5}
        if self.how.startswith("crashes"):
            print("Memory access fault by GPU node-1", file=sys.stderr, flush=True)
            os.abort()
        if self.how in ("SIGINT", "SIGTERM"):
            os.kill(os.getppid(), getattr(signal, self.how))
        if self.how in ("hangs", "SIGINT", "SIGTERM"):
            yield {"pid": os.getpid()}
            time.sleep(300)
