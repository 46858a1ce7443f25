"""ck-tile conv."""

import numpy as np
import pytest
from driver_support import QUICK, ck_tile, report, watch
from support import GPU, arch_of, needs_gpu

import ck_tile_py as ck
from ck_tile_py import _conv_validation, _kernel
from ck_tile_py._cli.drivers import conv as conv_driver
from ck_tile_py._cli.drivers import trial
from ck_tile_py._measuring import conv_workload
from ck_tile_py._measuring.workload import Workload

SIZES = "-n=2 -c=4 -k=6 -h=9 -w=11"
SMALL = f"conv {SIZES} --device cpu {QUICK}"
DIRECTIONS = {
    "fwd": "conv",
    "bwd_data": "conv_backward_data",
    "backward-weight": "conv_backward_weight",
}


@pytest.fixture
def calls(monkeypatch):
    return watch(monkeypatch)


def classic(layout=1, algo=0, verify=1, init=5, log=0):
    return f"{layout} {algo} {verify} {init} {log} 3  2 6 4 3 2 13 17  2 1 1 3  1 0 3 2"


@pytest.mark.parametrize("direction", DIRECTIONS)
@pytest.mark.parametrize(
    ("layout", "x", "w"), [(0, [2, 4, 13, 17], [6, 4, 3, 2]), (1, [2, 13, 17, 4], [6, 3, 2, 4])]
)
def test_the_classic_numbers(calls, direction, layout, x, w):
    found = report(f"conv --direction {direction} {classic(layout)} --device cpu")
    assert (found["status"], found["x_shape"], found["w_shape"]) == ("passed", x, w)
    call = calls[-1]
    assert (call.op, call.layout) == (DIRECTIONS[direction], ["nchw", "nhwc"][layout])
    assert (call.stride, call.dilation, call.padding) == ((2, 1), (1, 3), ((1, 3), (0, 2)))
    assert (len(calls), len(found["seconds"]["samples"])) == (5, 3)
    assert found["flops"] == 2 * (2 * 8 * 16) * 6 * 4 * 3 * 2


@pytest.mark.parametrize(
    ("orders", "x"),
    [
        ("-in_layout=NWGC -wei_layout=GKXC -out_layout=NWGK", [2, 28, 4]),
        ("-in_layout=NGCHW -wei_layout=GKCYX", [2, 4, 28, 28]),
        ("-out_layout=NDHWGK", [2, 8, 28, 28, 4]),
    ],
)
def test_the_orders_give_the_layout_and_the_axes(orders, x):
    assert report(f"conv -n=2 -c=4 -k=6 --device cpu -v=0 {QUICK} {orders}")["x_shape"] == x


def test_a_switch_before_the_numbers_takes_none_of_them():
    assert '"passed"' in ck_tile(f"conv --device cpu --json {classic()}").stdout
    assert "config" in ck_tile(f"conv --device cpu -kname 1 {classic()}").stdout
    assert "config" not in ck_tile(f"conv --device cpu -kname 0 {classic()}").stdout


@pytest.mark.parametrize(
    ("init", "ranges"),
    [
        (0, [(0, 0), (0, 0)]),
        (1, [(1, 1), (1, 1)]),
        (2, [(1, 1), (-5, 4)]),
        (3, [(-5, 4), (1, 1)]),
        (4, [(-5, 4), (-5, 4)]),
        (5, [(0, 1), (-0.5, 0.5)]),
        (9, [(1, 4), (-4, 4)]),
    ],
)
def test_the_classic_fills(calls, init, ranges):
    assert report(f"conv {classic(init=init)} --device cpu")["status"] == "passed"
    found = [(array.min(), array.max()) for array in calls[-1].arrays]
    assert np.allclose(found, ranges, atol=0.05)


def test_a_sum_of_ones_that_overflows_is_right(calls):
    words = "--direction bwd_weight -c=1 -k=1 -h=300 -w=300 -init=2"
    assert report(f"{SMALL} {words}")["status"] == "passed"
    assert np.isinf(calls[-1].result).all()


def test_algo_verify_and_log():
    problem = ck.ConvProblem(
        (2, 13, 17, 4), (6, 3, 2, 4), stride=(2, 1), dilation=(1, 3), padding=((1, 3), (0, 2))
    )
    names = [each.kernel.name for each in ck.explain(problem, "cpu").ranking]
    assert len(names) > 1
    for algo, name in enumerate(names):
        found = report(f"conv {classic(algo=algo, verify=0)} --device cpu")
        assert (found["kernel"], found["status"]) == (name, "unchecked")
    refusal = ck_tile(f"conv {classic(algo=len(names))} --device cpu", status=2).output
    assert f"must be from 0 to {len(names) - 1}" in refusal
    text = ck_tile(f"conv {classic(init=1, log=1)} --device cpu").stdout
    assert "x (2, 13, 17, 4):\n[[[[1. 1." in text and "y (2, 8, 16, 6):\n[[[[16. 16." in text


@pytest.mark.parametrize(
    ("words", "problem"),
    [
        ("", "conv 2x9x11x4,6x3x3x4 fp16"),
        ("-N 3 -Hi 7 -Y 1 -X 2 -g 2 -prec bf16", "conv 3x7x11x4,6x1x2x2 bf16 groups=2"),
        ("--layout nchw --stride 2", "conv 2x4x9x11,6x4x3x3 fp16 stride=2x2 layout=nchw"),
        ("--dilation 2,1 -stride_w 3", "conv 2x9x11x4,6x3x3x4 fp16 stride=1x3 dilation=2x1"),
        ("--pad 1 -pad_w 2 -rpad_h 0", "conv 2x9x11x4,6x3x3x4 fp16 padding=1:0x2"),
        ("-d 5 -z 2 -lpad_d 1", "conv 2x5x9x11x4,6x2x3x3x4 fp16 padding=1:0x0x0"),
        ("--ndim 3", "conv 2x8x9x11x4,6x3x3x3x4 fp16"),
        ("--schedule data_parallel", "conv 2x9x11x4,6x3x3x4 fp16 schedule=data_parallel"),
    ],
)
def test_named_flags(words, problem):
    found = report(f"{SMALL} {words}")
    assert (found["problem"], found["status"]) == (problem, "passed")


def test_one_dimension_and_a_fill(calls):
    found = report(f"conv --ndim 1 -w 20 -x 5 -init 2 --device cpu {QUICK}")
    assert found["problem"] == "conv 1x20x64,128x5x64 fp16"
    assert (calls[-1].result == 5 * 64).all()


@pytest.mark.parametrize("direction", DIRECTIONS)
def test_each_element_of_a_large_result_is_checked_unless_it_is_sampled(monkeypatch, direction):
    for module in (conv_workload, _conv_validation):
        monkeypatch.setattr(module, "_MOST_ELEMENTS_AT_ONCE", 1300)
    monkeypatch.setattr(conv_workload, "_MOST_FLOPS_CHECKED_WHOLE", 0)
    command = f"{SMALL} -n=7 --direction {direction}"
    assert "sampled" not in report(command)["message"]
    assert "sampled" in report(f"{command} --sample 2")["message"]

    def spoil(call):
        call.result.flat[call.result.size * 10 // 11] += 0.25

    watch(monkeypatch, spoil)
    assert report(command, status=1)["status"] == "wrong"


@pytest.mark.parametrize("device", ["sim:gfx942", GPU])
def test_online_loads_the_file_that_it_compiled(calls, monkeypatch, device):
    provided, provide = [], _kernel._compile
    monkeypatch.setattr(
        _kernel, "_compile", lambda *a, **k: provided.append(provide(*a, **k)) or provided[-1]
    )
    monkeypatch.setattr(Workload, "time", lambda *_, **__: None)
    command = f"conv -c=16 -k=16 -g=16 -h=8 -w=8 --device {device}"
    usual = report(command)
    provided.clear()
    online = report(f"{command} --online")
    assert online["kernel"] == usual["kernel"] and arch_of(device) in online["kernel"]
    assert online["status"] == usual["status"] == "passed"
    assert not calls[-1].kernel._native.code
    assert [str(each.path) for each in provided] == [online["notes"]["online"].split(", ")[0]]


@pytest.mark.filterwarnings("always")
def test_online_with_no_gpu_takes_the_simulator_if_it_can(monkeypatch):
    monkeypatch.setattr(conv_driver, "devices", lambda: ck.devices()[:1])
    found = report("conv -c=16 -k=16 -g=16 -h=8 -w=8 --online")
    assert found["simulated"] and found["status"] == "passed" and "online" in found["notes"]

    # It counts whole tiles, so little real work is over the limit.
    monkeypatch.setattr(trial, "devices", conv_driver.devices)
    done = ck_tile(f"conv -n=1 -c=1 -k=1 -h=300 -w=300 -y=32 -x=32 --online --sample 8 {QUICK}")
    assert "a built-in kernel of the CPU runs" in done.stderr
    assert "conv_cpu_" in done.stdout and "TFLOP/s" in done.stdout


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("1 0 1", "must be none or 21 numbers"),
        (classic(layout=2), "'2' is not known"),
        (f"-n 3 {classic()}", "the numbers already say what -n would"),
        ("-g 3", "must divide -c, 64"),
        ("--stride 1,2,3", "must have 1 or 2"),
        ("--ndim 1 -y 3", "-y is of an axis that 1 dimensions do not have"),
        ("-in_layout=GNHWC", "must be one of NWGC, NHWGC"),
        ("-in_layout=NHWGC -wei_layout=GKZYXC", "the other flags make --ndim 2"),
        (f"-in_layout=NGCHW {classic()}", "the other flags make --layout nhwc"),
        ("--online", "the CPU's are all built in"),
        ("--algo 0 --kernel pipeline=packed", "each name a kernel"),
    ],
)
def test_bad_input_is_refused(words, message):
    assert message in ck_tile(f"conv --device cpu {words}", status=2).output


@needs_gpu
@pytest.mark.parametrize("direction", DIRECTIONS)
@pytest.mark.parametrize("layout", [0, 1])
def test_on_a_gpu(direction, layout):
    numbers = f"{layout} 1 1 5 0 2 2 256 192 3 3 71 71 2 2 1 1 1 1 1 1"
    found = report(f"conv --direction {direction} {numbers}")
    assert (found["status"], found["settings"]["timer"]) == ("passed", "gpu")
    assert found["tflops"] > 0


@pytest.mark.filterwarnings("always")
def test_the_schedule_that_ran_is_reported():
    found = report(f"{SMALL} -split_k 2")
    problem = "conv 2x9x11x4,6x3x3x4 fp16 schedule=split_k:2"
    assert (found["problem"], found["status"]) == (problem, "passed")
    taken = ck_tile(f"{SMALL} -n=64 -c=64 -split_k 2 --direction bwd_weight")
    assert "split_k:2" in taken.stdout.split("schedule ")[-1] and not taken.stderr
    ignored = ck_tile(f"{SMALL} -split_k 2 --direction bwd_data --stride 2")
    assert "schedule  data_parallel" in ignored.stdout and "its own schedule" in ignored.stderr
