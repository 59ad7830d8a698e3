import os
from pathlib import Path

import pytest

import nnlib
from nnlib import EngineError
from nnlib.engines.systemds import install
from tests.support.dml import java
from translator import translate

EXAMPLES = Path(__file__).parents[2] / "examples"

# These runs are too short to repay Java's optimising compiler. Hadoop starts `chmod` for each file that it writes.
os.environ.setdefault("JAVA_TOOL_OPTIONS", "-XX:TieredStopAtLevel=1 -Djdk.lang.Process.launchMechanism=vfork")


@pytest.fixture(autouse=True, scope="session")
def _real_engine(tmp_path_factory):
    """Every test of this folder runs on SystemDS itself. A net stays loaded, so that they share its JVM."""
    try:
        install.find_package("systemds", "systemds")
        install.find_java()
    except EngineError as error:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(str(error))
    folder = translate(EXAMPLES / "denoiser.h5", tmp_path_factory.mktemp("java") / "net").folder
    _share_classes(folder)
    return nnlib.load(folder, "systemds")


def _share_classes(folder):
    """An archive of the classes that one run loads saves every later JVM a second or two."""
    options = f"{os.environ['JAVA_TOOL_OPTIONS']} -Xlog:cds*=off"
    archive = folder / "classes.jsa"
    os.environ["JAVA_TOOL_OPTIONS"] = f"{options} -XX:ArchiveClassesAtExit={archive}"
    java(folder / "dml/predict.dml", weights=folder / "dml/weights", X=EXAMPLES / "noisy.csv", Y=folder / "y.csv")
    os.environ["JAVA_TOOL_OPTIONS"] = f"{options} -XX:SharedArchiveFile={archive}"
