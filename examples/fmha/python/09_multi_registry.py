"""A registry for each client, as CK's profiles are; a heuristic between them; and JSON."""

import json

from _checking import check, rng, small_config, tensors

import ck_tile_py as ck
from ck_tile_py.compat.fmha_utils import (
    FmhaProblem,
    FmhaRegistry,
    FmhaRunner,
    cpu_attention_fwd,
)

# CK's profiles are subsets of kernels by feature. Ours have every feature, so only tiles differ.
profiles = {
    "latency": small_config(),
    "throughput": small_config(tile_m0=128, wave_m0=4, warp_m0=32, warp_n0=32),
}
runners = {}
for name, config in profiles.items():
    registry = FmhaRegistry(name)
    registry.register_kernel(config)
    (setup,) = registry.build()
    assert setup.success, setup.error
    # Any process can load a library by its path.
    runners[name] = FmhaRunner.from_library(setup.library_path)

# Our own registry reads the configs' JSON, and exports it.
text = json.dumps([json.loads(config.to_codegen_json()) for config in profiles.values()])
export = json.loads(ck.Registry.from_json(text).to_json())
assert len(export["kernels"]) == len(profiles)
print("Exported", *(kernel["name"] for kernel in export["kernels"]), sep="\n  ")

# A small stress test: random sizes, each sent to the registry that suits it.
for longest in (8, 30, 100, 200, 200):
    queries, keys = (int(size) for size in rng.integers(longest // 2, longest, 2))
    prob = FmhaProblem(1, 2, 1, queries, keys, 64, 64)
    Q, K, V = tensors(prob)
    name = "latency" if queries <= 64 else "throughput"
    result = runners[name].run(Q, K, V, prob)
    check(f"{queries}x{keys} by {name}", result, cpu_attention_fwd(Q, K, V, prob.scale))
