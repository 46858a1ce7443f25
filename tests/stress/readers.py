"""For each reader: valid samples, and a check that any input is read right or refused."""

import contextlib
import json
import os
import re
import tempfile
import warnings
from pathlib import Path
from unittest import mock

import ck_tile_py as ck
from ck_tile_py._generator import entries, sweep, vocabulary
from ck_tile_py._generator.detect import build_targets
from ck_tile_py._generator.json_text import parse_json
from ck_tile_py._generator.kernel_sets import read_set
from ck_tile_py._generator.paths import INSTANCES_DIR
from ck_tile_py._problem_text import parse_problem
from ck_tile_py._tuning import store

# A valid set of a million configs takes minutes to make, and would show nothing more.
_MOST_CONFIGS = 300
_TARGETS = json.loads((INSTANCES_DIR / "targets.json").read_bytes())["targets"]

_KEYS = [
    "gemm 64x48x4096 fp32 rcr",
    "gemm 16x4096x512 fp8 rcr out_dtype=bf16 bias=1 scale_a=row scale_b=column",
    "conv 8x56x56x64,128x3x3x64 bf16 stride=2x2 padding=1x1",
    "conv_backward_data 8x32x40x40,32x1x4x4 fp16 padding=1:2x1:2 groups=32 layout=nchw",
    "attention 2x32x8192x8192x128 bf16 heads_kv=8 causal=bottom_right",
    "attention_kvcache 64x32x1x4096x128 bf16 heads_kv=8 max_seqlen_k=3000 page_size=16",
]
_PROBLEM_FILES = [
    *_KEYS,
    "# MLP\n4096 4096 4096 bf16\n16x4096x512 int8 rrr activation=relu batch=3 schedule=split_k:2",
    "conv_backward_weight 8x9x9x9x4 8x3x3x3x2 fp32 stride=(2,1,1) dilation=2 padding=same groups=2",
    "attention_backward 2 8 1024 1024 64 bf16 causal window=256:0 dropout=0.1 softcap=30 bias=fp32",
    'Sizes\nname,m,n,k,dtype,bias\nqkv,16,"4,096",512,bf16,yes\nTotal,1,2,3,,',
    "| op | x_shape | w_shape | stride |\n|---|---|---|---|\n| conv | 1x9x9x8 | 8x3x3x8 | 2 |",
    "op\tbatch\theads\tseq_q\tseq_k\thead_dim\nattention\t1\t2\t9\t20\t16",
    '{"format_version": 1, "problems": [{"m": 16, "n": 4096, "k": 512}, [1, 2, 3], "4x5x6 bf16"]}',
    '[{"op": "conv", "x_shape": [1, 9, 9, 8], "w_shape": [8, 3, 3, 8], "padding": [[0, 1], 2]}]',
    '{"batch": 1, "heads": 2, "seq_q": 9, "seq_k": 9, "head_dim": 16, "window": [3, 0]}',
    f"step 1\nck_tile_py: {_KEYS[0]}: gemm_cpu_fp32_avx2_packed (split_k:4, tuned)\n",
]


@contextlib.contextmanager
def isolated():
    """What the checks need: a cache folder of their own, and a low limit on a set's size."""
    with contextlib.ExitStack() as stack:
        stack.callback(ck.tuning.entries)
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        stack.enter_context(mock.patch.dict(os.environ, CK_TILE_CACHE_DIR=folder))
        for module in (entries, sweep, vocabulary):
            stack.enter_context(mock.patch.object(module, "MAX_CONFIGS", _MOST_CONFIGS))
        stack.enter_context(warnings.catch_warnings())
        warnings.simplefilter("ignore", UserWarning)
        yield


def _saved(data):
    path = Path(os.environ["CK_TILE_CACHE_DIR"]) / "input"
    path.write_bytes(data)
    return path


def _or_refusal(read):
    """None if it is refused, with a message that is short and can be printed."""
    try:
        return read()
    except ck.ConfigError as error:
        assert 0 < len(str(error).encode()) < 3000, str(error)[:500]
        return None


def kernel_set_samples():
    files = sorted((Path(__file__).parents[1] / "python" / "kernel_files").glob("*.json"))
    files = [file for file in files if file.name != "set_v1.json"]  # It is over the low limit.
    ours = [
        {"arch": "cdna3", "dtype": ["fp16", "bf16"], "tile": "32x64x64", "pipeline": "*"},
        {"arch": "gfx950", "tile_m": {"min": 16, "max": 64, "step": 16, "exclude": [48]}},
        {"op": "attention_kvcache", "arch": "gfx942", "head_dim": [64, 128], "tile": "32x64"},
        {"op": "attention_backward", "arch": "sm90", "score_terms": True, "priority": 1},
        {"op": ["conv", "conv_backward_data"], "arch": "rdna4", "waves": "2x2"},
        {"arch": "sm_90a", "pipeline": "tma", "cluster_m": {"values": [1, 2]}, "dtype": "fp8"},
        {"op": "add", "arch": "cpu", "isa": "avx2"},
    ]
    sets = [json.dumps({"format_version": 3, "name": "own", "kernels": [each]}) for each in ours]
    return [*(file.read_bytes() for file in files), *map(str.encode, sets)]


def check_kernel_set(data):
    """Gives whether it was read, as each check does."""
    # The build corrects less.
    _or_refusal(lambda: read_set(lambda: parse_json(data, "set"), corrects=False))
    registry = _or_refusal(lambda: ck.Registry.from_json(data))
    if registry is None:
        return False
    some = ck.Registry(registry.name)
    for kernel in [*registry][:2] + [*registry][-2:]:
        assert kernel.config.problems() == []
        some.add(kernel, registry.priority(kernel))
    again = ck.Registry.from_json(some.to_json())
    assert (again.name, again._listing()) == (some.name, some._listing())
    # The name and the rows reach native code.
    problem = ck.GemmProblem(64, 64, 64)
    for arch in {kernel.arch for kernel in some}:
        str(ck.Dispatcher(some).explain(problem, arch))
    return True


def tuning_samples():
    samples = []
    for key, arch in zip(_KEYS, ["cpu", "sm_90a", "gfx942"] * 2, strict=True):
        kernel = ck.select(parse_problem(key), arch, compute_units=8).name
        entry = {"arch": arch, "device": "MI300X", "compute_units": 8, "problem": key}
        entry |= {"kernel": kernel, "schedule": "data_parallel", "seconds": 1e-5}
        schedule = "stream_k:tree:persistent" if key.startswith("gemm") else "data_parallel"
        rival = entry | {"among": [kernel], "schedule": schedule}
        samples.append(json.dumps({"format_version": 2, "tuned": [entry, rival]}).encode())
    return samples


def check_tuning(data):
    # In the cache, damage is only warned of.
    stored = store.path_of("gfx942")
    stored.parent.mkdir(exist_ok=True)
    stored.write_bytes(data)
    assert all(entry.arch == "gfx942" for entry in ck.tuning.entries("gfx942"))
    stored.unlink()

    try:
        with mock.patch("os.fsync"):
            count = _or_refusal(lambda: ck.tuning.import_from(_saved(data)))
        files = list(stored.parent.glob("*.json"))
        assert bool(files) == bool(count)
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            found = [entry for file in files for entry in ck.tuning.entries(file.stem)]
        assert set(found) <= set(store.read_entries(_saved(data))[0] if count else ())
        for entry in found:
            str(ck.explain(entry.problem, entry.arch, compute_units=entry.compute_units))
    finally:
        for file in stored.parent.glob("*.json"):
            ck.tuning.clear(file.stem)
    return count is not None


def problem_samples():
    return [*map(str.encode, _PROBLEM_FILES), tuning_samples()[0]]


def check_problems(data):
    problems = _or_refusal(lambda: ck.tuning.read_problems(_saved(data)))
    for problem in (problems or [])[:3]:
        assert parse_problem(str(problem)) == problem
        for arch in ("cpu", "gfx942", "sm_90a"):
            assert parse_problem(problem._key(arch))._key(arch) == problem._key(arch)
            str(ck.explain(problem, arch))
    return problems is not None


def target_samples():
    return [b"gfx942", b"gfx90a:sramecc+:xnack-;GFX1201, sm_90 cpu", " ".join(_TARGETS).encode()]


def check_targets(data):
    """Against a second reading of docs/install.md."""
    text = os.fsdecode(data)
    spellings = {"cpu": None}
    for name, row in _TARGETS.items():
        spellings |= dict.fromkeys([name, *row.get("aliases", ())], name)
    expected = []
    for word in text.lower().replace(";", " ").replace(",", " ").split():
        name, *features = word.split(":")
        if name not in spellings or not all(
            re.fullmatch("(sramecc|xnack)[+-]", f) for f in features
        ):
            expected = None
            break
        if spellings[name] not in (None, *expected):
            expected.append(spellings[name])
    assert _or_refusal(lambda: build_targets(text)) == expected
    return expected is not None


READERS = {
    "kernel_sets": (kernel_set_samples, check_kernel_set),
    "tuning": (tuning_samples, check_tuning),
    "problems": (problem_samples, check_problems),
    "targets": (target_samples, check_targets),
}
