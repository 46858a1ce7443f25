"""CTest runs these, and names the build folder in TUTORIAL_BUILD."""

import os
import sys
from pathlib import Path

import pytest

sys.path.insert(0, str(Path(__file__).parents[1] / "report"))


@pytest.fixture(scope="session")
def build():
    return Path(os.environ["TUTORIAL_BUILD"]).absolute()
