"""Recognising files that get handed over by mistake, to say what each is and what to do with it.

This only words a refusal. Whether a file can be read is for its reader to say.
"""

import re
from dataclasses import dataclass
from pathlib import Path

_START_BYTES = 4096
_SAVE_FROM_KERAS = (
    "Build the model in Keras, load these weights, call model.save('model.h5'), and give that to keras2dml"
)
_USE_THE_SOURCE = "Only Keras and Caffe models are translated: use the file that it was converted from"


@dataclass(frozen=True)
class FileKind:
    description: str
    advice: str
    magic: bytes | None = None
    """A pattern for its first bytes."""
    suffix: str | None = None
    """A pattern for the end of its name, which counts only if no kind's `magic` fits."""

    def explain_mismatch(self, wanted: str) -> str:
        return f"{self.description}, and no {wanted}. {self.advice}"


SAFETENSORS = FileKind(
    "a safetensors file",
    "If nn2dml wrote it, translate the model without it, then give it to net.load_weights or `model.py train "
    "--weights`. Otherwise save the model from Keras or Caffe in their own format",
    rb'.{4}\0{4}\{["} ]',
    r"\.safetensors",
)
HDF5 = FileKind(
    "an HDF5 file", "Give a Keras model to keras2dml, and Caffe's weights to caffe2dml as --weights", rb"\x89HDF"
)
KERAS_ARCHIVE = FileKind("a Keras archive", "Translate it with keras2dml", rb"PK\x03\x04.{26}(metadata|config)\.json")
ZIP = FileKind("a zip archive", "Unpack it, and give the model's own file", rb"PK\x03\x04")
JSON = FileKind("JSON", "If it is a Keras or TensorFlow.js model, translate it with keras2dml", rb'\s*\{\s*"')
YAML = FileKind(
    "YAML",
    JSON.advice,
    rb"(?=[^\0-\x08]*\Z)(.*[\r\n])?(!!python/unicode )?['\"]?class_name['\"]? *:",
    r"\.ya?ml",
)
PROTOTXT = FileKind(
    "the text of a Caffe net or solver",
    "Give it to caffe2dml as NET",
    rb"(?=[^\0-\x08]*\Z).*\b(layers? *:? *\{|base_lr *:|net *:)",
    r"\.prototxt",
)
CAFFEMODEL = FileKind(
    "a binary file of Caffe weights",
    "Give the net's .prototxt to caffe2dml, and this as --weights",
    rb"[\n\x12\xa2].*\x12(\x0bConvolution|\x0cInnerProduct)",
    r"\.caffemodel",
)
SOLVER_STATE = FileKind(
    "a Caffe solver state (.solverstate: the optimizer's history, without weights)",
    "Give it to caffe2dml as --solver-state, or the .caffemodel of the same iteration as --weights",
    rb"\x08.{1,5}\x12.{1,2}[^\0-\x1f]*\.caffemodel|\x89HDF(?=.*learned_net\0)(?=.*current_step\0)",
    r"\.solverstate(\.h5)?",
)
CHECKPOINT = FileKind(
    "a TensorFlow checkpoint",
    "It holds only weights: give the model's JSON (model.to_json()) or file to keras2dml, and this as --weights",
    rb"model_checkpoint_path:",
    r"\.(ckpt(-\d+)?|index|meta|data-\d{5}-of-\d{5})",
)
_SAVED_MODEL = FileKind(
    "a TensorFlow SavedModel",
    "Give its whole folder to keras2dml",
    suffix=r"(saved_model|keras_metadata)\.pb(txt)?",
)
_KINDS = (  # the first that fits, so the special before the general
    FileKind("a Git LFS pointer", "Fetch the file itself with `git lfs pull`", rb"version https://git-lfs"),
    FileKind("a web page (HTML)", "Download the raw file that it shows", rb"(?i)\s*<(!doctype|html|head|\?xml|!--)"),
    SAFETENSORS,
    SOLVER_STATE,
    FileKind(
        "a Caffe mean image (.binaryproto)",
        "Give it to `model.py predict --mean`, or name it as a data layer's mean_file",
        rb"\x08\x01\x10[\x01\x03]\x18.{1,2}\x20.{1,2}\x2a",
        r"\.binaryproto",
    ),
    CHECKPOINT,
    _SAVED_MODEL,
    FileKind(
        "a TensorFlow graph (a frozen .pb or .pbtxt)",
        _USE_THE_SOURCE,
        rb'\n.{1,5}\n.{1,200}\x12(\x0bPlaceholder|\x05Const)|node \{\s+name: "[^"]*"\s+op:',
        r"\.pb",
    ),
    FileKind("a TensorFlow Lite model", _USE_THE_SOURCE, rb".\0\0\0TFL3"),
    FileKind(
        "a shard of a TensorFlow.js model's weights",
        "Give the model.json beside it to keras2dml",
        suffix=r"(group\d+-shard\d+of\d+(\.bin)?|weights\.bin)",
    ),
    FileKind("an ONNX model", _USE_THE_SOURCE, suffix=r"\.onnx"),
    FileKind("a PyTorch file", _USE_THE_SOURCE, rb"PK\x03\x04.{26}[^\0]*?/data\.pkl|\x80\x02\x8a\nl\xfc\x9cF"),
    FileKind(
        "a NumPy file (.npy or .npz)",
        "Data go to `model.py predict` or --verify-input. Weights can be assigned to net.params",
        rb"\x93NUMPY|PK\x03\x04.{26}[^\0]*?\.npy",
    ),
    FileKind(
        "a pickle (which is never run)",
        f"If you trust it and it is from Keras: {_SAVE_FROM_KERAS}",
        rb"\x80[\x02-\x05]",
    ),
    FileKind(
        "an archive or a compressed file (tar, gzip, bzip2, xz, 7z or RAR)",
        ZIP.advice,
        rb"\x1f\x8b\x08|BZh\d|\xfd7zXZ|7z\xbc\xaf|Rar!\x1a|.{257}ustar( {2})?\0",
    ),
    HDF5,
    KERAS_ARCHIVE,
    ZIP,
    JSON,
    YAML,
    CAFFEMODEL,
    PROTOTXT,
)


def kind_of(path: Path) -> FileKind | None:
    """Recognise a file, a folder, or the prefix by which TensorFlow names a checkpoint's files."""
    try:
        if path.is_file():
            return _kind_of_file(path)
        if (path / "saved_model.pb").is_file():
            return _SAVED_MODEL
        is_checkpoint = Path(f"{path}.index").is_file() or any(path.glob("*.data-?????-of-?????"))
        return CHECKPOINT if is_checkpoint else None
    except OSError:
        return None


def _kind_of_file(path: Path) -> FileKind | None:
    if not path.stat().st_size:  # the kernel's files state no size, and some never end
        return None
    with path.open("rb") as file:
        start = file.read(_START_BYTES).removeprefix(b"\xef\xbb\xbf")
    by_magic = (kind for kind in _KINDS if kind.magic and re.match(kind.magic, start, re.DOTALL))
    by_suffix = (kind for kind in _KINDS if kind.suffix and re.search(rf"{kind.suffix}\Z", path.name.lower()))
    return next(by_magic, None) or next(by_suffix, None)
