import os
from pathlib import Path

import numpy as np
import pytest

import nnlib
from nnlib import EngineError
from nnlib.engines.systemds import install
from nnlib.engines.systemds.job import Job
from tests.support.shared_jvm import SharedJvm
from translator import translate

# These runs are too short to repay Java's optimising compiler. Hadoop starts `chmod` for each file that it writes.
os.environ.setdefault("JAVA_TOOL_OPTIONS", "-XX:TieredStopAtLevel=1 -Djdk.lang.Process.launchMechanism=vfork")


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


@pytest.fixture(scope="session")
def shared_jvm(tmp_path_factory):
    jvm = SharedJvm(tmp_path_factory.mktemp("jvm"))
    yield jvm
    jvm.close()


@pytest.fixture(autouse=True)
def _in_shared_jvm(request, shared_jvm, monkeypatch):
    if not request.config.getoption("own_jvms") and not request.node.get_closest_marker("own_jvm"):
        monkeypatch.setattr(Job, "run", lambda *arguments: shared_jvm.run(*arguments))
