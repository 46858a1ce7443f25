"""Reads a sweep or an export, checks its configs, and runs the first that is valid."""

import argparse
import sys
from pathlib import Path

import numpy as np

from ck_tile_py.compat.ctypes_utils import Validator, setup_gemm_dispatcher, validate_kernel_config
from ck_tile_py.compat.kernel_config_loader import (
    generate_cpp_kernel_set_declaration,
    load_kernel_configs,
)

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--config", type=Path, default=Path(__file__).with_name("sweep.json"))
parser.add_argument("--export-cpp", action="store_true")
parser.add_argument("--validate", action="store_true", help="say why a config is not valid")
parser.add_argument("--arch", help="in place of the file's")
args = parser.parse_args()

sweep = load_kernel_configs(args.config)
print(f"{sweep.name}: {sweep.config_count()} configs, tile_m in {sweep.tile_m_values}")
if args.export_cpp:
    print(generate_cpp_kernel_set_declaration(sweep))

valid = []
for loaded in sweep.generate_configs():
    config = loaded.to_gemm_config()
    config.gfx_arch = args.arch or config.gfx_arch
    verdict = validate_kernel_config(config)
    if verdict.is_valid:
        valid.append(config)
    elif args.validate:
        print(config.name, *verdict.errors, sep="\n  ")
if not valid:
    sys.exit("No config is valid; --validate says why")

setup = setup_gemm_dispatcher(valid[0])
if setup.dispatcher is None:
    sys.exit(setup.error)
M, N, K = valid[0].tile_m, valid[0].tile_n, 2 * valid[0].tile_k  # It may have no padding.
rng = np.random.default_rng(0)
A, B = rng.integers(-1, 2, (M, K)), rng.integers(-1, 2, (K, N))  # Exact in every type.
result = setup.dispatcher.run(A, B, M, N, K)
print(f"{len(valid)} are valid. {result.kernel_name} ran on {result.device}")
sys.exit(0 if Validator(0, 0).check(result.output, A @ B)[0] else "The result is wrong")
