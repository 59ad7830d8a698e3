"""Showing and saving a prediction."""

import zipfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from nnlib.arrays import Array


def read_labels(path: Path) -> list[str]:
    lines = path.read_text(encoding="utf-8-sig", errors="replace").split("\n")
    labels = [line.strip() for line in lines if line.strip()]
    if not labels:
        raise ValueError(f"{path} holds no labels")
    return labels


def values(outputs: dict[str, Array]) -> str:
    return "\n".join(f"{name!r} {y.shape}\n{y}" for name, y in outputs.items())


def top_classes(outputs: dict[str, Array], samples: Sequence[str], labels: Sequence[str], top: int) -> str:
    """List each sample's best classes in the first output that has one score per label."""
    shape = (len(samples), len(labels))
    tables = [y.reshape(shape) for y in outputs.values() if y.size == shape[0] * shape[1] and shape[1] in y.shape[1:]]
    if not tables:
        found = ", ".join(f"{name!r} is {y.shape}" for name, y in outputs.items())
        raise ValueError(f"there are {len(labels)} labels, but no output has that many scores per sample: {found}")
    lines = []
    for sample, scores in zip(samples, tables[0], strict=True):
        lines.append(sample)
        lines += [f"  {scores[i]:.4f} {i:5} {labels[i]}" for i in np.argsort(-scores, kind="stable")[:top]]
    return "\n".join(lines)


def save(path: Path, outputs: dict[str, Array]) -> None:
    # np.savez takes the names as keywords, so it would mistake an output named "file" or "allow_pickle".
    path.parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(path, "w") as archive:
        for name, y in outputs.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, y)
