"""Runs tasks in a process of their own, so that a crash or a hang costs one entry."""

import contextlib
import os
import resource
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from multiprocessing.connection import Connection, Pipe

from .._errors import ConfigError, UnsupportedError
from .tasks import Entry, Task

_LAST_WORDS_BYTES = 1000
_START = f"import {__name__} as worker; worker.serve()"
# A GPU's runtime cannot be changed once it is open, and PyTorch may bring its own.
_START_WITH_PYTORCH = f"try: import torch\nexcept Exception: pass\n{_START}"


class TaskError(Exception):
    def __init__(self, status: str, message: str) -> None:
        super().__init__(message)
        self.status = status


class Worker:
    """The process starts when it is needed, and again after each error, which a GPU remembers."""

    def __init__(self, device: str, with_pytorch: bool = False) -> None:
        self._device = device
        self._code = _START_WITH_PYTORCH if with_pytorch else _START
        self._process: subprocess.Popen[bytes] | None = None

    def run(self, task: Task) -> Iterator[Entry]:
        """What the task yields. Raises TaskError if it does not reach its end."""
        if not self._process:
            self._start()
        self._output.truncate(0)
        try:
            self._connection.send((task, self._device))
            while self._connection.poll(task.patience):
                answer = self._connection.recv()
                if answer is None:
                    return
                if isinstance(answer, tuple):
                    error = TaskError(*answer)
                    break
                yield answer
            else:
                error = TaskError("hung", f"there was no answer in {task.patience:g} seconds")
        except (EOFError, ConnectionError):
            error = TaskError("crashed", self._cause_of_death())
        if error.status != "refused":
            self.close()
        raise error

    def close(self) -> None:
        if process := self._process:
            self._process = None
            # The group has its compilers too. A process stuck in the driver may never end.
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(10)
            self._connection.close()
            self._output.close()

    def _start(self) -> None:
        self._connection, theirs = Pipe()
        self._output = tempfile.TemporaryFile("a+b")  # noqa: SIM115
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-c", f"import sys; sys.path[:] = {sys.path!r}\n{self._code}"],
                stdin=theirs.fileno(),
                stdout=self._output,
                stderr=subprocess.STDOUT,
                # Ctrl-C reaches only us, and is not taken for a crash.
                start_new_session=True,
            )

    def _cause_of_death(self) -> str:
        assert self._process
        ending = "stopped answering"
        with contextlib.suppress(subprocess.TimeoutExpired):
            code = self._process.wait(10)
            ending = f"ended with status {code}"
            if code < 0:
                ending = f"was ended by signal {-code} ({signal.strsignal(-code)})"
        self._output.seek(0)
        words = self._output.read()[-_LAST_WORDS_BYTES:].decode(errors="replace").strip()
        return f"the process {ending}" + f": {words}" * bool(words)


def serve() -> None:
    """Answers each task with its entries, and then None or an error's status and message."""
    # A GPU process's core file can take gigabytes, and every kernel may crash.
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    connection = Connection(os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    with contextlib.suppress(EOFError):
        while True:
            task, device = connection.recv()
            try:
                for entry in task.run(device):
                    connection.send(entry)
            except (UnsupportedError, ConfigError) as error:
                connection.send(("refused", str(error)))
            except Exception as error:
                connection.send(("failed", f"{type(error).__name__}: {error}"))
            else:
                connection.send(None)
