"""Which targets a build is for."""

import re
import subprocess
from pathlib import Path

from .errors import ConfigError
from .targets import canonical_arch, parse_gpu_targets

KFD_NODES = Path("/sys/class/kfd/kfd/topology/nodes")


def build_targets(gpu_targets: str | None) -> list[str]:
    """Those that GPU_TARGETS names; if it is unset, those of the GPUs present."""
    if gpu_targets is not None:
        return parse_gpu_targets(gpu_targets)
    known = []
    for name in (*amd_gpus(KFD_NODES), *_nvidia_gpus()):
        try:
            known.append(canonical_arch(name))
        except ConfigError:
            continue  # A GPU that we have no kernels for must not stop a CPU build.
    return list(dict.fromkeys(known))


def amd_gpus(nodes: Path) -> list[str]:
    names = []
    for properties in sorted(nodes.glob("*/properties")):
        try:
            found = re.search(r"^gfx_target_version (\d+)$", properties.read_text(), re.MULTILINE)
        except OSError:
            continue  # A container may see nodes that it may not read.
        if found and (version := int(found[1])):
            names.append(f"gfx{version // 10000}{version // 100 % 100:x}{version % 100:x}")
    return names


def _nvidia_gpus() -> list[str]:
    query = ["nvidia-smi", "--query-gpu=compute_cap", "--format=csv,noheader"]
    try:
        answer = subprocess.run(query, capture_output=True, text=True, timeout=30, check=True)
    except (OSError, subprocess.SubprocessError):
        return []
    return [f"sm_{line.replace('.', '')}" for line in answer.stdout.split()]
