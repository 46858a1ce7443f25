from ._generator.errors import BuildError, ConfigError

__all__ = ["BuildError", "ConfigError", "DeviceError", "SimulationError", "UnsupportedError"]


class UnsupportedError(ValueError):
    """A valid request that the named kernel or device cannot serve."""


class DeviceError(RuntimeError):
    """A device that is absent, or that reported a failure."""


class SimulationError(DeviceError):
    """A fault that the simulator found in a kernel."""
