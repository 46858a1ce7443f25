class ConfigError(ValueError):
    """A kernel config, kernel set or target that is not valid."""


class BuildError(RuntimeError):
    """A compiler that is missing, or that failed."""
