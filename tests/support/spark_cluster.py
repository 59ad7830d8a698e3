"""Spark's standalone cluster: a master and two workers, each a process of its own on loopback."""

import contextlib
import os
import re
import signal
import subprocess
from pathlib import Path

import pyspark

from tests.support.processes import wait_for
from tests.support.spark import ENVIRONMENT, require_java

WORKERS = "doomed", "surviving"
WAIT_FOR_WORKERS = {"spark.cores.max": str(len(WORKERS)), "spark.scheduler.minRegisteredResourcesRatio": "1"}


def kill_with_children(daemon):
    if daemon.returncode is None:
        os.killpg(daemon.pid, signal.SIGKILL)
        daemon.wait()


@contextlib.contextmanager
def run_daemon(home, main_class, *arguments):
    """Run it with its own folders and an empty cache of kernels, in a process group that its executors join."""
    home.mkdir()
    spark_home = Path(pyspark.__file__).parent
    environment = os.environ | ENVIRONMENT | dict.fromkeys(["TMPDIR", "SPARK_LOCAL_DIRS", "NN2DML_CACHE"], str(home))
    environment |= {"SPARK_HOME": str(spark_home), "SPARK_DAEMON_JAVA_OPTS": "-Dspark.master.rest.enabled=false"}
    command = [spark_home / "bin/spark-class", f"org.apache.spark.deploy.{main_class}"]
    command += ["--host", "127.0.0.1", "--port", "0", "--webui-port", "0", *arguments]
    with (home / "log").open("w") as log:
        daemon = subprocess.Popen(command, cwd=home, env=environment, stdout=log, stderr=log, start_new_session=True)
    try:
        yield daemon
    finally:
        kill_with_children(daemon)


@contextlib.contextmanager
def run_cluster(folder):
    """Yield the master's address, and the workers by name."""
    require_java()
    with contextlib.ExitStack() as running:
        running.enter_context(run_daemon(folder / "master", "master.Master"))
        url = wait_for(lambda: re.search(r"spark://127\.0\.0\.1:\d+(?=\D)", (folder / "master/log").read_text()))[0]
        workers = {}
        for name in WORKERS:
            arguments = "--cores", "1", "--memory", "1g", "--work-dir", folder / name / "work", url
            workers[name] = running.enter_context(run_daemon(folder / name, "worker.Worker", *arguments))
        yield url, workers
