"""Checkpoints, TensorFlow.js models, YAML and sharded weights, damaged at random. Each translates or is refused."""

import contextlib
import json
import random
import shutil
from pathlib import Path

import keras
import pytest
import tf_keras
import yaml

from tests.support.compare import slow_after
from tests.support.json_damage import damaged_json
from tests.support.keras_formats import architecture_of, as_tfjs, as_yaml, small_model
from translator import TranslationError, translate
from translator.keras.files import checkpoint, sorted_table

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

JAVASCRIPT = Path(__file__).parents[1] / "keras/formats/javascript"


class AnyChecksum:
    def __ne__(self, other):
        return False


def damaged_bytes(content, rng):
    start = rng.randrange(len(content))
    replacement = rng.choice([rng.randbytes(1), bytes([content[start] ^ 1]), b"\xff" * 9, b"\0", b""])
    end = rng.choice([start + len(replacement)] * 8 + [start + 3, len(content)])
    return content[:start] + replacement + content[end:]


def damaged(path, content, rng):
    if path.suffix == ".json":
        return damaged_json(content, rng).encode()
    if path.suffix == ".yaml" and rng.random() < 0.5:
        return yaml.dump(json.loads(damaged_json(json.dumps(yaml.full_load(content)), rng))).encode()
    return damaged_bytes(content, rng)


def write_checkpoint():
    model = small_model(tf_keras)
    model.save_weights("run/w")
    return architecture_of(model), "run", sorted(Path("run").iterdir())


def write_converted():
    return as_tfjs(small_model(tf_keras), "uint8"), None, [Path("web/model.json")]


def write_javascript():
    shutil.copytree(JAVASCRIPT / "masked_sequences", "web")
    return "web", None, [Path("web/model.json")]


def write_yaml():
    model = small_model(tf_keras)
    model.save_weights("w.h5")
    return as_yaml(model), "w.h5", [Path("model.yaml")]


def write_sharded():
    model = small_model(keras)
    model.save_weights("w.weights.json", max_shard_size=50 / 2**30)
    return architecture_of(model), "w.weights.json", [Path("w.weights.json")]


@pytest.mark.parametrize("count", slow_after(1, [30, 300]))
@pytest.mark.parametrize("write", [write_checkpoint, write_converted, write_javascript, write_yaml, write_sharded])
def test_damage(write, count, monkeypatch):
    for module in checkpoint, sorted_table:  # or no damage would get past the checksums
        monkeypatch.setattr(module, "masked_crc32c", lambda data: AnyChecksum())
    model, weights, files = write()
    translate(model, weights=weights, summary=True)
    rng = random.Random(count)
    for _ in range(count):
        path = rng.choice(files)
        content = path.read_bytes()
        path.write_bytes(damaged(path, content, rng))
        with contextlib.suppress(TranslationError):
            translate(model, weights=weights, summary=True)
        path.write_bytes(content)
