"""Finding Java and the packages that hold the engines."""

import functools
import importlib.util
import os
import re
import shutil
import subprocess
from pathlib import Path

from nnlib.common.errors import EngineError

_GET_JAVA = "Install a Java 17 runtime, such as openjdk-17-jre-headless, and put it on PATH or in JAVA_HOME"


def find_java() -> str:
    home = os.environ.get("JAVA_HOME")
    program = shutil.which("java", path=Path(home, "bin") if home else None)
    if not program:
        raise EngineError(f"SystemDS needs Java, and there is none {f'in {home}' if home else 'on PATH'}. {_GET_JAVA}")
    return _check_java(str(Path(program).absolute()))


@functools.cache  # asking starts a JVM
def _check_java(program: str) -> str:
    # Java 8 does not know this option, and prints no modules.
    modules = subprocess.run([program, "--list-modules"], capture_output=True, text=True, errors="replace").stdout
    version = re.search(r"^java\.base@(\d+)", modules, re.MULTILINE)
    if not version or version[1] != "17":
        found = f"is Java {version[1]}" if version else "is older or does not run"
        raise EngineError(f"SystemDS needs Java 17, but {program} {found}. {_GET_JAVA}")
    if "jdk.incubator.vector" not in modules:
        raise EngineError(f"SystemDS needs the module jdk.incubator.vector, which {program} lacks. {_GET_JAVA}")
    return program


def find_package(name: str, extra: str) -> Path:
    """Return a package's folder. Only its jars are used, so it is not imported."""
    spec = importlib.util.find_spec(name)
    if not spec or not spec.origin:
        raise EngineError(f"this engine needs the package {name}. In nn2dml's clone, run: pip install '.[{extra}]'")
    return Path(spec.origin).parent
