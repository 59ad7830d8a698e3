"""The commands that start SystemDS."""

import logging
import os
import re
import sys
from collections.abc import Mapping
from pathlib import Path
from xml.sax.saxutils import escape

from nnlib.engines.systemds import install
from nnlib.engines.systemds.job import Job

_MAIN = "org.apache.sysds.api.DMLScript"
_VECTORS = "--add-modules=jdk.incubator.vector"
# The compiler recurses along the layers of a deep network. The other option keeps a file out of /tmp.
_JVM_OPTIONS = [_VECTORS, "-Xss64m", "-XX:-UsePerfData"]
_SPARK_JVM_OPTIONS = [*_JVM_OPTIONS, "--add-opens=java.base/java.lang.ref=ALL-UNNAMED"]

_log = logging.getLogger("nnlib")


class SingleNode:
    """Starts SystemDS alone. `memory` is its heap, as in "8g"; the default is a quarter of the machine's."""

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
        self.scratch = scratch

    def location(self, job: Job, name: str) -> str:
        """Return what a script calls the file `name` in the job's folder."""
        return name

    def run(
        self,
        job: Job,
        script: Path,
        arguments: Mapping[str, object],
        distributed: bool = False,
        source: bytes | None = None,
    ) -> None:
        """Run the file `script`, or under its name the `source` that stands for it."""
        copy = job.folder / script.name
        copy.write_bytes(script.read_bytes() if source is None else source)
        settings = {"sysds.localtmpdir": str(job.folder / "local"), "sysds.scratch": str(job.folder / "shared")}
        entries = "".join(f"<{key}>{escape(value)}</{key}>" for key, value in settings.items())
        (job.folder / "config.xml").write_text(f"<root>{entries}</root>", "utf-8")
        # Hybrid mode would let the compiler reach for Spark on its own.
        mode = "hybrid" if distributed else "singlenode"
        options = ["-f", str(copy), "-exec", mode, "-config", "config.xml"]
        if _log.isEnabledFor(logging.INFO):
            options.append("-stats")
        pairs = [f"{name}={value}" for name, value in arguments.items()]
        command, environment = self._make_command(job, script)
        _log.info("%s", job.run([*command, *options, "-nvargs", *pairs], environment))

    def _make_command(self, job: Job, script: Path) -> tuple[list[str], dict[str, str]]:
        """Return the command and its environment. The script's name tells users which process is which."""
        jars = os.pathsep.join(str(self._systemds / name) for name in ("SystemDS.jar", "lib/*"))
        heap = [f"-Xmx{self._memory}"] if self._memory else []
        options = [*_JVM_OPTIONS, *heap, "-XX:+UseParallelGC", f"-Dnn2dml.script={script}"]
        return [self._java, *options, "-cp", jars, _MAIN], {}


class Spark(SingleNode):
    """Starts SystemDS through spark-submit. The executors must see `scratch` under the same path."""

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
        super().__init__(memory=memory, scratch=scratch, tasks=tasks)
        if scratch is None and not master.startswith("local"):
            raise ValueError(f"the master {master!r} needs scratch=, a folder that every executor sees under one path")
        self._master = master
        self._conf = dict(conf or {})

    def location(self, job: Job, name: str) -> str:
        return f"file:{job.folder / name}"

    def _make_command(self, job: Job, script: Path) -> tuple[list[str], dict[str, str]]:
        conf: dict[str, object] = {"spark.driver.memory": self._memory or "4g", "spark.driver.maxResultSize": 0}
        environment = {"SPARK_HOME": str(self._spark), "PYSPARK_PYTHON": sys.executable}
        if self._master.startswith("local"):
            conf |= dict.fromkeys(["spark.driver.host", "spark.driver.bindAddress"], "127.0.0.1")
            conf |= {"spark.ui.enabled": False, "spark.local.dir": job.folder}
            environment |= dict.fromkeys(["SPARK_LOCAL_IP", "SPARK_LOCAL_HOSTNAME"], "127.0.0.1")
            environment |= {"SPARK_HOME": str(self._make_spark_home(job)), "SPARK_SCALA_VERSION": "2.12"}
        conf |= self._conf
        for key in "spark.driver.extraJavaOptions", "spark.executor.extraJavaOptions":
            conf[key] = " ".join([*_SPARK_JVM_OPTIONS, str(conf.get(key, ""))])
        conf["spark.driver.extraJavaOptions"] = f"-Djava.io.tmpdir=. {conf['spark.driver.extraJavaOptions']}"
        command = [str(self._spark / "bin/spark-submit"), "--master", self._master, "--class", _MAIN]
        command += ["--name", str(script)]
        for key, value in conf.items():
            command += ["--conf", f"{key}={str(value).lower() if isinstance(value, bool) else value}"]
        return [*command, str(self._systemds / "SystemDS.jar")], environment

    def _make_spark_home(self, job: Job) -> Path:
        """Make a SPARK_HOME of links in the job's folder, since local workers write into it."""
        home = job.folder / "spark"
        home.mkdir()
        for name in "bin", "jars":
            (home / name).symlink_to(self._spark / name)
        return home
