"""A Spark session that listens on loopback only, and leaves no process or setting behind."""

import contextlib
import os
import shutil
import sys
from unittest import mock

import numpy as np
import pytest
from pyspark import SparkContext
from pyspark.sql import SparkSession

ENVIRONMENT = {
    "SPARK_LOCAL_IP": "127.0.0.1",
    "PYSPARK_PYTHON": sys.executable,
    "JAVA_TOOL_OPTIONS": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC -Djdk.lang.Process.launchMechanism=vfork",
}


def require_java():
    if not os.environ.get("JAVA_HOME") and not shutil.which("java"):
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("Spark needs Java")


@contextlib.contextmanager
def spark_session(master, folder, settings):
    require_java()
    defaults = {
        "spark.driver.host": "127.0.0.1",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.sql.shuffle.partitions": "1",
        "spark.sql.warehouse.dir": str(folder / "warehouse"),
    }
    with mock.patch.dict(os.environ, ENVIRONMENT), contextlib.chdir(folder):
        session = SparkSession.builder.master(master).config(map=defaults | settings).getOrCreate()
    try:
        yield session
    finally:
        session.stop()
        stop_jvm()


def stop_jvm():
    """PySpark would keep it until Python exits, and start the next SparkSession in it with the old environment."""
    gateway = SparkContext._gateway
    gateway.shutdown()
    gateway.proc.stdin.close()
    gateway.proc.wait()
    SparkContext._gateway = SparkContext._jvm = None


def column(rows, name):
    return np.array([row[name] for row in rows])
