"""usage: python -m ck_tile_py.compat SCRIPT [ARGUMENT ...]

Runs a script written for AMD's CK Tile Dispatcher. Its imports of ctypes_utils, gemm_utils,
kernel_config_loader, conv_utils, grouped_conv_utils and fmha_utils get ck_tile_py's modules.

CK_TILE_COMPAT_DEVICE may be sim, cpu, gpu or gpu:N. Unset, kernels run on a GPU if there is one,
else in the simulator.
"""

import os
import runpy
import sys
from pathlib import Path

from ._startup import sitecustomize


def _main(arguments: list[str]) -> int:
    if arguments[:1] in (["-h"], ["--help"]):
        print(__doc__, end="")
        return 0
    if not arguments or not Path(arguments[0]).is_file():
        problem = f"There is no file {arguments[0]!r}.\n\n" if arguments else ""
        print(f"{problem}{__doc__}", end="", file=sys.stderr)
        return 2

    sitecustomize.install()
    inherited = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [sitecustomize.FOLDER, *inherited]))
    # As `python SCRIPT` has it: the script's folder, in place of the current one that -m adds.
    if not (sys.flags.isolated or getattr(sys.flags, "safe_path", False)):
        sys.path[0] = str(Path(arguments[0]).resolve().parent)
    sys.argv[:] = arguments
    # Scripts find CK's folder by `Path(__file__).parent.parent`, and may change directory.
    runpy.run_path(str(Path(arguments[0]).absolute()), run_name="__main__")
    return 0


if __name__ == "__main__":
    sys.exit(_main(sys.argv[1:]))
