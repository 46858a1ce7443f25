"""`python -m ck_tile_py.compat`, on a script that puts a stand-in for CK's folder on its path."""

import os
import subprocess
import sys

import pytest

MODULES = ["ctypes_utils", "gemm_utils", "kernel_config_loader"]
MODULES += ["conv_utils", "grouped_conv_utils", "fmha_utils"]
START = """
import sys
from pathlib import Path
sys.path.insert(0, str(Path(__file__).parent.parent / "python"))
"""


@pytest.fixture
def launch(tmp_path):
    for folder in ("python", "examples"):
        (tmp_path / folder).mkdir()
    for name in [*MODULES, "mx_gemm_utils"]:
        (tmp_path / "python" / f"{name}.py").write_text("raise SystemExit('CK was imported')")

    def launch(code, *arguments, **environment):
        (tmp_path / "examples" / "script.py").write_text(START + code)
        return subprocess.run(
            [sys.executable, "-m", "ck_tile_py.compat", "script.py", *arguments],
            cwd=tmp_path / "examples",
            env={**os.environ, **environment},
            capture_output=True,
            text=True,
        )

    return launch


def test_a_script_gets_our_modules_its_arguments_its_neighbours_and_its_status(launch, tmp_path):
    (tmp_path / "examples" / "neighbour.py").write_text("from gemm_utils import GemmProblem")
    done = launch(
        f"import neighbour, {', '.join(MODULES)}\n"
        f"assert all(sys.modules[n] is sys.modules['ck_tile_py.compat.' + n] for n in {MODULES})\n"
        "print(__name__, sys.argv[1:], neighbour.GemmProblem(1, 2, 3).flops)\n"
        "sys.exit(7)",
        *("--help", "-m", "a b"),
    )
    assert (done.returncode, done.stdout) == (7, "__main__ ['--help', '-m', 'a b'] 12.0\n"), done


def test_child_processes_get_them_too_and_keep_their_own_start_up(launch, tmp_path):
    (tmp_path / "site").mkdir()
    (tmp_path / "site" / "sitecustomize.py").write_text("import sys; sys.was_customised = True")
    done = launch(
        "import multiprocessing, subprocess\n"
        "from ctypes_utils import KernelConfig\n"
        "def tile(config):\n"
        "    return config.tile_str, type(config) is KernelConfig, sys.was_customised\n"
        "if __name__ == '__main__' and sys.argv[1:]:\n"
        "    print(*tile(KernelConfig()))\n"
        "elif __name__ == '__main__':\n"
        "    for method in ('fork', 'spawn', 'forkserver'):\n"
        "        with multiprocessing.get_context(method).Pool(1) as pool:\n"
        "            print(*pool.apply_async(tile, [KernelConfig()]).get(120), flush=True)\n"
        "    subprocess.run([sys.executable, __file__, 'child'], check=True)",
        PYTHONPATH=os.pathsep.join([str(tmp_path / "site"), *filter(None, sys.path)]),
    )
    assert done.stdout.splitlines() == ["128x128x32 True True"] * 4, done.stderr


def test_a_module_that_we_lack_is_refused_by_name(launch):
    done = launch("import mx_gemm_utils")
    assert done.returncode == 1
    assert "ImportError: mx_gemm_utils is CK's" in done.stderr and "(MX)" in done.stderr


def test_a_missing_script_gives_the_usage(capsys):
    from ck_tile_py.compat.__main__ import _main

    assert _main(["absent.py"]) == 2
    assert "no file 'absent.py'" in capsys.readouterr().err
