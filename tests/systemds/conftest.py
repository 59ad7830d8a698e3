import os

import pytest

from nnlib import EngineError
from nnlib.systemds import install

# These runs are too short to repay Java's optimising compiler.
os.environ.setdefault("JAVA_TOOL_OPTIONS", "-XX:TieredStopAtLevel=1")


@pytest.fixture(autouse=True, scope="session")
def _real_engine():
    """Every test of this folder runs on SystemDS itself."""
    try:
        install.package("systemds", "systemds")
        install.java()
    except EngineError as error:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(str(error))
