"""The commands that start SystemDS, alone or on Spark."""

import contextlib
import os
import re
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path

from nnlib.engines.systemds import install
from nnlib.engines.systemds.job import Job
from nnlib.engines.systemds.jvm import Jvm
from nnlib.engines.systemds.pool import find_pool

CLUSTER_IDLE_SECONDS = 60
"""How long a Spark application waits for a next call. Meanwhile no other can have its executors."""

_COMPILER = "org.codehaus.janino.SimpleCompiler"
_RUNNER = [str(Path(__file__).with_name("ScriptRunner.java")), "ScriptRunner"]
_VECTORS = "--add-modules=jdk.incubator.vector"
# The compiler recurses along the layers of a deep network. The other option keeps a file out of /tmp.
_JVM_OPTIONS = [_VECTORS, "-Xss64m", "-XX:-UsePerfData"]
# A heap that starts small grows only by full collections, each of which takes longer than a small call.
_COLLECTOR_OPTIONS = ["-XX:+UseParallelGC", "-XX:InitialRAMPercentage=10"]
_SPARK_JVM_OPTIONS = [*_JVM_OPTIONS, "--add-opens=java.base/java.lang.ref=ALL-UNNAMED"]


class Launcher:
    """Starts SystemDS alone. `memory` is its heap, as in "8g"; the default is a quarter of the machine's."""

    has_executors = False

    def __init__(
        self, *, memory: str | None = None, scratch: str | os.PathLike[str] | None = None, tasks: int = 1
    ) -> None:
        if tasks < 1:
            raise ValueError(f"tasks is {tasks}, but must be at least 1")
        self.tasks = tasks
        self._systemds = install.find_package("systemds", "systemds")
        if memory is not None and not re.fullmatch(r"\d+[mgMG]", str(memory)):
            raise ValueError(f"memory is {memory!r}, but must be a size such as '512m' or '8g'")
        self._java = install.find_java()
        self._memory = memory
        self._scratch = None if scratch is None else Path(scratch).resolve()
        self._pool = find_pool(self._list_settings(), self._choose_idle_seconds())

    @contextlib.contextmanager
    def open_job(self) -> Iterator[Job]:
        """Yield a job on a JVM that an earlier call left, or else on a new one."""
        with (
            self._pool.lend(lambda: Jvm(self._scratch, self._make_command)) as jvm,
            Job(jvm, self.has_executors) as job,
        ):
            yield job

    def _list_settings(self) -> tuple[object, ...]:
        """Return all that the JVM's command depends on."""
        return self._java, self._memory, self._scratch

    def _choose_idle_seconds(self) -> float | None:
        return None

    def _make_command(self, folder: Path) -> tuple[list[str], dict[str, str]]:
        jars = os.pathsep.join(str(self._systemds / name) for name in ("SystemDS.jar", "lib/*"))
        heap = [f"-Xmx{self._memory}"] if self._memory else []
        return [self._java, *_JVM_OPTIONS, *heap, *_COLLECTOR_OPTIONS, "-cp", jars, _COMPILER, *_RUNNER], {}


class SparkLauncher(Launcher):
    """Starts SystemDS through spark-submit. The executors must see `scratch` under the same path."""

    has_executors = True

    def __init__(
        self,
        *,
        master: str = "local[*]",
        conf: Mapping[str, object] | None = None,
        tasks: int = 16,
        memory: str | None = None,
        scratch: str | os.PathLike[str] | None = None,
    ) -> None:
        self._spark = install.find_package("pyspark", "spark")
        self._master = master
        self._is_one_process = bool(re.fullmatch(r"local(\[.*])?", master))
        self._conf = {key: _spell_setting(value) for key, value in (conf or {}).items()}
        super().__init__(memory=memory, scratch=scratch, tasks=tasks)
        if scratch is None and not master.startswith("local"):
            raise ValueError(f"the master {master!r} needs scratch=, a folder that every executor sees under one path")

    def _list_settings(self) -> tuple[object, ...]:
        return *super()._list_settings(), self._master, frozenset(self._conf.items())

    def _choose_idle_seconds(self) -> float | None:
        return None if self._is_one_process else CLUSTER_IDLE_SECONDS

    def _make_command(self, folder: Path) -> tuple[list[str], dict[str, str]]:
        conf = {"spark.app.name": "nn2dml", "spark.driver.memory": self._memory or "4g"}
        conf["spark.driver.maxResultSize"] = "0"
        environment = {"SPARK_HOME": str(self._spark), "PYSPARK_PYTHON": sys.executable}
        if self._master.startswith("local"):
            conf |= dict.fromkeys(["spark.driver.host", "spark.driver.bindAddress"], "127.0.0.1")
            conf |= {"spark.ui.enabled": "false", "spark.local.dir": str(folder)}
            environment |= dict.fromkeys(["SPARK_LOCAL_IP", "SPARK_LOCAL_HOSTNAME"], "127.0.0.1")
            environment |= {"SPARK_HOME": str(self._make_spark_home(folder)), "SPARK_SCALA_VERSION": "2.12"}
        if self._is_one_process:
            # Spark listens even then. It makes up a secret, which never leaves the process.
            conf["spark.authenticate"] = "true"
            # After the machine has slept, Spark would drop its only executor as dead, and exit ten minutes later.
            conf["spark.storage.blockManagerHeartbeatTimeoutMs"] = "3650d"
        conf |= self._conf
        for key in "spark.driver.extraJavaOptions", "spark.executor.extraJavaOptions":
            conf[key] = " ".join([*_SPARK_JVM_OPTIONS, conf.get(key, "")])
        conf["spark.driver.extraJavaOptions"] = f"-Djava.io.tmpdir=. {conf['spark.driver.extraJavaOptions']}"
        command = [str(self._spark / "bin/spark-submit"), "--master", self._master, "--class", _COMPILER]
        for key, value in conf.items():
            command += ["--conf", f"{key}={value}"]
        return [*command, str(self._systemds / "SystemDS.jar"), *_RUNNER, "--spark"], environment

    def _make_spark_home(self, folder: Path) -> Path:
        """Make a SPARK_HOME of links in the JVM's folder, since local workers write into it."""
        home = folder / "spark"
        home.mkdir()
        for name in "bin", "jars":
            (home / name).symlink_to(self._spark / name)
        return home


def _spell_setting(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)
