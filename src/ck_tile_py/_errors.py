from ._generator.errors import BuildError, ConfigError

__all__ = ["BuildError", "ConfigError", "DeviceError", "SimulationError", "UnsupportedError"]


class UnsupportedError(ValueError):
    """A valid request that the named kernel or device cannot serve."""


class SimulatorLimitError(UnsupportedError):
    """A call that is too large for the simulator. Not public."""


class DeviceError(RuntimeError):
    """A device that is absent, or that reported a failure."""


class SimulationError(DeviceError):
    """A fault that the simulator found in a kernel."""


def publish(*classes: type, module: str = "ck_tile_py") -> None:
    """Makes pickles and tracebacks name the public place, so private modules are free to move."""
    for published in classes:
        published.__module__ = module


publish(BuildError, ConfigError, DeviceError, UnsupportedError)
publish(SimulationError, module="ck_tile_py.sim")
