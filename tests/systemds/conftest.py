import os
from pathlib import Path

import numpy as np
import pytest

import nnlib
from nnlib import EngineError
from nnlib.engines.systemds import install
from translator import translate

# These runs are too short to repay Java's optimising compiler.
os.environ.setdefault("JAVA_TOOL_OPTIONS", "-XX:TieredStopAtLevel=1")


@pytest.fixture(autouse=True, scope="session")
def _real_engine(tmp_path_factory):
    """Every test of this folder runs on SystemDS itself."""
    try:
        install.find_package("systemds", "systemds")
        install.find_java()
    except EngineError as error:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(str(error))
    _share_classes(tmp_path_factory.mktemp("java"))


def _share_classes(folder):
    """An archive of the classes that one run loads saves every later JVM a second or two."""
    options, archive = os.environ["JAVA_TOOL_OPTIONS"], folder / "classes.jsa"
    net = nnlib.load(translate(Path(__file__).parents[2] / "examples/denoiser.h5", folder / "net"), "systemds")
    os.environ["JAVA_TOOL_OPTIONS"] = f"{options} -Xlog:cds*=off -XX:ArchiveClassesAtExit={archive}"
    net.gradients([x := np.ones((1, 16, 16, 1))], [x])
    os.environ["JAVA_TOOL_OPTIONS"] = f"{options} -Xlog:cds*=off -XX:SharedArchiveFile={archive}"
