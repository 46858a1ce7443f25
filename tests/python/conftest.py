import os
import tempfile

import pytest
from hypothesis import HealthCheck, settings

# One kernel cache for the run and its workers, and never the user's own.
if "CK_TILE_CACHE_DIR" not in os.environ:
    _cache = tempfile.TemporaryDirectory(prefix="ck_tile_py-tests-")
    os.environ["CK_TILE_CACHE_DIR"] = _cache.name

# Each worker computes references, and their BLAS threads would fight over the cores.
if "PYTEST_XDIST_WORKER" in os.environ:
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

# The first use of a kernel compiles it, so examples have no deadline.
settings.register_profile(
    "suite", deadline=None, derandomize=True, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("suite")


@pytest.fixture
def tuning_folder(tmp_path):
    """An empty folder of tuning results. Compiled kernels are still shared."""
    import ck_tile_py as ck
    from ck_tile_py._cache import cache_dir

    cache, kernels = tmp_path / "cache", cache_dir() / "kernels"
    kernels.mkdir(parents=True, exist_ok=True)
    cache.mkdir()
    (cache / "kernels").symlink_to(kernels)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CK_TILE_CACHE_DIR", str(cache))
        assert ck.tuning.entries() == []
        yield cache / "tuning"
    ck.tuning.entries()


@pytest.fixture
def simulate_only():
    from ck_tile_py import _runtime

    yield _runtime.simulate_only
    _runtime.simulate_only([])


@pytest.fixture
def plain_torch():
    """Seeded, and with no tf32."""
    torch = pytest.importorskip("torch", reason="needs PyTorch")
    torch.manual_seed(0)
    switches = torch.backends.cuda.matmul, torch.backends.cudnn
    before = [switch.allow_tf32 for switch in switches]
    for switch in switches:
        switch.allow_tf32 = False
    yield
    for switch, value in zip(switches, before, strict=True):
        switch.allow_tf32 = value
