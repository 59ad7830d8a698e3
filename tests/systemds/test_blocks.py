"""The binary format, with the engine as the other party."""

import itertools
import struct
from pathlib import Path

import numpy as np
import pytest

from nnlib.storage import binary_blocks
from tests.support.compare import normal
from tests.support.dml import run


def test_the_engine_reads_ours_and_we_read_its():
    matrices = {}
    for i, (shape, share) in enumerate(
        itertools.product([(1, 1), (3, 1100), (2100, 1), (1001, 1003)], [1, 0.05, 0.0003, 0.002, 0])
    ):
        matrices[f"m{i}"] = normal(shape, i) * (np.random.default_rng(i).random(shape) < share)
        binary_blocks.write(Path(f"m{i}"), matrices[f"m{i}"])
    run("\n".join(f'{m} = read("{m}")\n{m} = 2 * {m}\nwrite({m}, "{m}.out", format="binary")' for m in matrices))
    for name, matrix in matrices.items():
        np.testing.assert_array_equal(binary_blocks.read(Path(f"{name}.out")), 2 * matrix)
    outputs = [part for m in matrices for p in [Path(f"{m}.out")] for part in (p.glob("[!._]*") if p.is_dir() else [p])]
    start = len(binary_blocks._HEADER) + 16 + struct.calcsize(">iiqqii")
    assert {part.read_bytes()[start] for part in outputs if part.stat().st_size > start} == {0, 1, 2, 3}


def test_a_truncated_file_is_named():
    binary_blocks.write(Path("m"), np.ones((4, 4)))
    Path("m").write_bytes(Path("m").read_bytes()[:-9])
    with pytest.raises(ValueError, match="m is damaged"):
        binary_blocks.read(Path("m"))
