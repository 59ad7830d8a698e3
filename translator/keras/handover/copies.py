"""Copies a model and its weights for Keras, which gets no more than translating read."""

import json
import shutil
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import h5py

from translator.common import hdf5
from translator.common.errors import TranslationError, first_bytes
from translator.keras.config.network import Network
from translator.keras.files.container import KerasFile
from translator.keras.files.tfjs_weights import NamedStore, WeightsManifest
from translator.keras.files.vocabularies import LISTING, list_assets
from translator.keras.files.weight_stores import WeightStore

_WEIGHTS = "model.weights.h5"


def copy_model(path: Path, config: dict[str, Any], scratch: Path) -> str:
    """Copy a model file with `config` in place of its own, under the suffix by which Keras tells the format."""
    stem = scratch / "model"
    if _is_archive(path):
        return _repack(path, stem.with_suffix(".keras"), config)
    if path.is_dir() or not first_bytes(path).startswith(hdf5.MAGIC):
        stem.with_suffix(".json").write_text(json.dumps(config | {"compile_config": None}))
        return str(stem.with_suffix(".json"))
    copy = _copy_hdf5(path, stem.with_suffix(".h5"))
    with h5py.File(copy, "r+") as file:
        file.attrs["model_config"] = json.dumps(config)
    return copy


def copy_weights(weights: KerasFile, path: Path, scratch: Path) -> str:
    """Copy the weights that were opened from `path`. The copy of a checkpoint is its prefix."""
    if weights.parts:
        if weights.parts[0].name.endswith(".index"):
            return copy_checkpoint(weights.parts, scratch)
        return _merge_shards(weights.parts, scratch)
    if _is_archive(path):
        return _repack(path, scratch / "weights.keras", {})
    return _copy_hdf5(path, scratch / ("weights.h5" if weights.store.is_classic else "weights.weights.h5"))


def _is_archive(path: Path) -> bool:
    return (path / "config.json").exists() if path.is_dir() else first_bytes(path).startswith(b"PK")


def _copy_hdf5(path: Path, copy: Path) -> str:
    _check_self_contained(shutil.copyfile(path, copy))
    return str(copy)


def _repack(path: Path, copy: Path, config: dict[str, Any]) -> str:
    """Write a .keras archive with only the known members."""
    source = path if path.is_dir() else zipfile.Path(path)
    weights = copy.with_suffix(".member")
    with (source / _WEIGHTS).open("rb") as member, weights.open("wb") as file:
        shutil.copyfileobj(member, file)
    _check_self_contained(weights)
    with h5py.File(weights, "r+") as file:  # tf_keras reads the group names that it wrote on Windows only there
        for name in sorted(name for name in file if "\\" in name):
            file.move(name, name.replace("\\", "/"))
    with zipfile.ZipFile(copy, "w") as archive:
        archive.write(weights, _WEIGHTS)
        archive.writestr("config.json", json.dumps(config))
        archive.writestr("metadata.json", (source / "metadata.json").read_bytes())
        for group, vocabulary in list_assets(path).items():
            if all(map(str.isidentifier, group.split("/"))):  # Keras unpacks it by this name
                archive.writestr(f"assets/{group}/{LISTING}", vocabulary.read_exact().item())
    weights.unlink()
    return str(copy)


def _check_self_contained(path: Path) -> None:
    try:
        with hdf5.open_file(path) as root:
            root.check_self_contained()
    except TranslationError as error:
        raise TranslationError(f"Keras is not given this file, because {error}") from error


def copy_checkpoint(files: Sequence[Path], scratch: Path) -> str:
    """Copy a checkpoint's index and shards, and return the copy's prefix."""
    prefix = scratch / "checkpoint"
    for file in files:
        shutil.copyfile(file, f"{prefix}.{file.name.rpartition('.')[2]}")
    return str(prefix)


def _merge_shards(shards: Sequence[Path], scratch: Path) -> str:
    """Join Keras 3's sharded weights into one file, which every version of it can load."""
    merged = scratch / "merged.weights.h5"
    with h5py.File(merged, "w") as target:

        def copy_node(name: str, node: h5py.Group | h5py.Dataset) -> None:
            if isinstance(node, h5py.Group):
                target.require_group(name)
            elif name not in target:
                target.copy(node, name)

        for shard in shards:
            _check_self_contained(shard)
            with h5py.File(shard, "r") as source:
                source.visititems(copy_node)
    return str(merged)


def copy_tfjs_weights(manifest: WeightsManifest, store: WeightStore, network: Network, scratch: Path) -> dict[str, Any]:
    """Copy the shards, and return what the child needs to decode them itself and to give each layer its arrays."""
    copies = {
        name: str(shutil.copyfile(path, scratch / f"shard{number}"))
        for number, (name, path) in enumerate(manifest.files.items())
    }
    groups = [group | {"paths": [copies[name] for name in group["paths"]]} for group in manifest.groups]
    if not isinstance(store, NamedStore):
        return {"groups": groups, "archive": str(scratch / "tfjs.weights.h5")}
    arrays = store.group_by_layer(network)[0]
    layers = [[layer.name, [array.name for array in arrays[layer]]] for layer in network.leaves() if layer in arrays]
    return {"groups": groups, "layers": layers}
