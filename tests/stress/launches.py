"""The built-in kernels, the planners' helpers too, and which of them this process has launched."""

import functools

from ck_tile_py import _runtime
from ck_tile_py._generator.json_text import read_json
from ck_tile_py._generator.kernel_sets import read_set
from ck_tile_py._generator.paths import INSTANCES_DIR

_runtime.start_launch_log()


def launched():
    return set(_runtime.launched_kernels())


@functools.cache
def _recipes():
    """From the sets, as the build reads them: no registry lists the helpers."""
    files = sorted(set(INSTANCES_DIR.glob("*.json")) - {INSTANCES_DIR / "targets.json"})
    sets = (read_set(functools.partial(read_json, file), corrects=False) for file in files)
    return [recipe for each in sets for recipe, _ in each.kernels.values()]


def built_in(arch):
    """The names, without those that need instructions which this processor lacks."""
    own = (recipe for recipe in _recipes() if recipe.arch == arch)
    return {recipe.name for recipe in own if arch != "cpu" or _runtime.cpu_supports(recipe.isa)}
