"""Exports a library of kernels as JSON, and reads it back."""

import argparse
import sys
from pathlib import Path

import ck_tile_py as ck
from ck_tile_py.compat.ctypes_utils import DispatcherLib, KernelConfig, detect_gpu_arch
from ck_tile_py.compat.kernel_config_loader import load_kernel_configs

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--arch", default=detect_gpu_arch())
parser.add_argument("--output", "-o", type=Path, default=Path("kernels.json"))
args = parser.parse_args()

lib = DispatcherLib(KernelConfig(tile_m=t, tile_n=t, gfx_arch=args.arch) for t in (64, 128, 256))
args.output.write_text(lib.export_registry_json())
print(f"Wrote {lib.get_kernel_count()} kernels to {args.output}")

names = [config.kernel_name() for config in load_kernel_configs(args.output).generate_configs()]
print("Under CK's names:", *names, sep="\n  ")
registry = ck.Registry.load(args.output)
print("Under ours:", *registry, sep="\n  ")
sys.exit(0 if len(names) == len(registry) == lib.get_kernel_count() else "Kernels were lost")
