"""Runs the drivers, and watches the calls that they make."""

import json
from types import SimpleNamespace

import pytest
from click.testing import CliRunner

from ck_tile_py import _attention, _conv, _gemm
from ck_tile_py._cli import main
from ck_tile_py._generator.config import ATTENTION_OPS, CONV_OPS

QUICK = "-warmup=0 -repeat=1 -flush_cache=0"
_MODULES = {
    "gemm": _gemm,
    **dict.fromkeys(CONV_OPS, _conv),
    **dict.fromkeys(ATTENTION_OPS, _attention),
}


def ck_tile(command, status=0):
    result = CliRunner().invoke(main, command, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def report(command, status=0):
    """Its JSON, which may have no NaN."""
    return json.loads(ck_tile(f"{command} --json", status).stdout, parse_constant=pytest.fail)


def watch(monkeypatch, spoil=None):
    """A list that gets each call of an operation. `spoil(call)` may change a result."""
    calls = []

    def watched(op, real):
        def operation(*arrays, **keywords):
            result = real(*arrays, **keywords)
            calls.append(SimpleNamespace(op=op, arrays=arrays, result=result, **keywords))
            if spoil:
                spoil(calls[-1])
            return result

        operation.__name__ = op
        return operation

    for op, module in _MODULES.items():
        monkeypatch.setattr(module, op, watched(op, getattr(module, op)))
    return calls


def steps(array):
    return tuple(stride // array.itemsize for stride in array.strides)
