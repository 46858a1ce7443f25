import os
import tempfile

from hypothesis import HealthCheck, settings

# One kernel cache for the run and its workers, and never the user's own.
if "CK_TILE_CACHE_DIR" not in os.environ:
    _cache = tempfile.TemporaryDirectory(prefix="ck_tile_py-tests-")
    os.environ["CK_TILE_CACHE_DIR"] = _cache.name

# The first use of a kernel compiles it, so examples have no deadline.
settings.register_profile(
    "suite", deadline=None, derandomize=True, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("suite")
