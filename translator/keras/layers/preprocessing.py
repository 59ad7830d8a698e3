"""Lowers the layers that turn text, categories and numbers into indices, and those into encodings."""

import math

import numpy as np

from nnlib.common import Array, DType, show_shape
from nnlib.graph import Tensor, ops
from translator.common.errors import TranslationError
from translator.common.floats import shortest_decimal
from translator.keras.layers.built_in import check_built_in
from translator.keras.lowering.options import Options
from translator.keras.lowering.table import Build, Call, insert_axes, known_size, lowers
from translator.keras.lowering.vocabularies import LookupSettings, read_salt, read_token

_MODES = ("int", "one_hot", "multi_hot", "count")
_OLD_MODES = {"binary": "multi_hot", "tf-idf": "tf_idf"}
_PLACEHOLDER_SALT = (0xDECAFCAFFE, 0xDECAFCAFFE)
_STANDARDIZATIONS = {
    "lower_and_strip_punctuation": ops.StandardizeText(lower=True, strip_punctuation=True),
    "lower": ops.StandardizeText(lower=True),
    "strip_punctuation": ops.StandardizeText(strip_punctuation=True),
}


def _read_mode(options: Options, *further: str, default: str = "int") -> str:
    """Read what all these layers share. A sparse result has the values of the dense one, which stands for it."""
    check_built_in(options, (2, 2))
    options.takes_any_dtype = True
    options.flag("sparse", False)
    modes = (*_MODES, *further)
    mode = options.choice("output_mode", [*modes, *(old for old, new in _OLD_MODES.items() if new in modes)], default)
    return _OLD_MODES.get(mode, mode)


def _squeeze_last(call: Call, x: Tensor) -> Tensor:
    return call.apply(ops.Reshape((), x.rank - 1), x) if x.rank > 1 and x.shape[-1] == 1 else x


def _as_text(x: Tensor) -> Tensor:
    if x.dtype is not DType.STRING:
        raise TranslationError(f"it takes text, but its input is {x.dtype}. Give the model's Input dtype='string'")
    return x


def _as_numbers(x: Tensor) -> Tensor:
    if x.dtype is DType.STRING:
        raise TranslationError("it takes numbers, but its input is text. Put a StringLookup before it")
    return x


def _encode(call: Call, options: Options, indices: Tensor, mode: str, depth: int, strict: bool = False) -> Tensor:
    """Apply an output mode. Only tf.keras's CategoryEncoding is `strict` about indices outside `depth`."""
    if mode == "int":
        return indices
    if indices.name.startswith(f"{call.name}_"):
        call.name_part("indices", indices)
    if mode == "one_hot":
        indices = _squeeze_last(call, indices)
        if not (strict and indices.rank == 1):
            return call.apply(ops.OneHot(depth), indices)
        indices = insert_axes(call, indices, -1)
    if indices.rank == 1:
        raise TranslationError(
            f"with output_mode {mode!r} it would merge all samples of {show_shape(indices.shape)} into one vector. "
            "Give its input the shape (1,)"
        )
    if indices.rank > 2 and options.era.version >= (3,):
        kind = "max" if mode == "multi_hot" else "sum"
        return call.apply(ops.Reduce(1, kind=kind), call.apply(ops.OneHot(depth), indices))
    return call.apply(ops.CountIndices(depth, binary=mode in ("one_hot", "multi_hot"), strict=strict), indices)


def _in_layer_type(call: Call, options: Options, y: Tensor) -> Tensor:
    """Return an encoding as integers, if the layer's dtype asks for that."""
    dtype = options.dtype()
    return call.as_integers(y) if isinstance(dtype, str) and "int" in dtype else y


def _encode_tokens(call: Call, settings: LookupSettings, indices: Tensor) -> Tensor:
    call.integer_type = "int64"
    if settings.mode == "int":
        return indices
    options = settings.options
    y = _encode(call, options, indices, settings.mode, settings.depth(call))
    if settings.mode == "tf_idf":
        return call.apply(ops.Multiply(), y, call.constant("idf_weights", settings.idf_weights(call)))
    return y if (2, 4) <= options.era.version < (3,) else call.as_integers(y)


def _read_text_choice(options: Options, key: str, choices: list[str]) -> str | None:
    value = options.raw(key, None)
    if value is not None and value not in choices:
        name = value.get("config") if isinstance(value, dict) else value
        raise TranslationError(
            f"{key} is the function {name!r:.80}, whose code is not in the file. Give that with --custom-objects, or "
            "export the model as a SavedModel, which holds its trace"
        )
    return value


@lowers("TextVectorization")
def text_vectorization(options: Options) -> Build:
    settings = LookupSettings(options, str, _read_mode(options, "tf_idf"), mask_token="", oov_token="[UNK]")
    standardize = _read_text_choice(options, "standardize", list(_STANDARDIZATIONS))
    split = _read_text_choice(options, "split", ["whitespace", "character"])
    ngrams = _read_ngrams(options)
    length = options.size("output_sequence_length") if options.has("output_sequence_length") else None
    is_encoded = settings.mode != "int"
    if options.flag("ragged", False):
        raise TranslationError("a ragged result is not implemented. Give it an output_sequence_length instead")
    if (split is None and ngrams != (1,)) or (split and settings.mode == "one_hot"):
        raise TranslationError("n-grams without a split, and one_hot with one, are not implemented")

    def build(call: Call, x: Tensor) -> Tensor:
        text = _as_text(x)
        if standardize:
            text = call.name_part("standardized", call.apply(_STANDARDIZATIONS[standardize], text))
        vocabulary = settings.vocabulary(call)
        if split is None:
            indices = call.apply(ops.Lookup(vocabulary), text)
            return _encode_tokens(call, settings, indices if length is None else _fit_length(call, indices, length))
        if text.rank > 1 and text.shape[-1] != 1:
            raise TranslationError(f"it splits one text a sample, but its input is {show_shape(text.shape)}")
        tokenize = ops.TokenIndices(
            vocabulary, split, ngrams=ngrams, length=None if is_encoded else length, ragged=is_encoded
        )
        return _encode_tokens(call, settings, call.apply(tokenize, _squeeze_last(call, text)))

    return build


def _read_ngrams(options: Options) -> tuple[int, ...]:
    """Read the widths. One number stands for all up to it."""
    if options.raw("ngrams", None) is None:
        return (1,)
    widths = options.integers("ngrams")
    if not widths or not all(0 < width <= 1000 for width in widths):
        raise options.refusal("ngrams", "widths from 1 to 1,000")
    return widths if isinstance(options.raw("ngrams"), list) else tuple(range(1, widths[0] + 1))


def _fit_length(call: Call, indices: Tensor, length: int) -> Tensor:
    """Cut the last axis to `length`, or pad it with zeros."""
    if indices.rank == 1:
        raise TranslationError("without a split, output_sequence_length would cut the batch. Give its input an axis")
    size = known_size(indices, -1)
    call.budget.spend("positions", (length,))
    positions = call.tensor([min(position, size - 1) for position in range(length)])
    taken = call.apply(ops.Gather(indices.rank - 1), indices, positions)
    is_real = call.tensor([int(position < size) for position in range(length)])
    return taken if length <= size else call.apply(ops.Multiply(), taken, is_real)


@lowers("StringLookup", "IntegerLookup")
def lookup(options: Options) -> Build:
    kind = str if options.kind == "StringLookup" else int
    noun = "value" if options.lists("oov_value") else "token"  # in an IntegerLookup before TensorFlow 2.5
    settings = LookupSettings(
        options,
        kind,
        _read_mode(options, "tf_idf"),
        mask_token=read_token(options, f"mask_{noun}", kind),
        oov_token=read_token(options, f"oov_{noun}", kind),
        oov_buckets=options.sizes("num_oov_indices", 1, least=0)[0],
        hashes_integers=options.choice("oov_method", ("floormod", "farmhash"), "floormod") == "farmhash",
        salt=read_salt(options),
    )
    is_inverse = options.flag("invert", False)
    if is_inverse and settings.oov_token is None:
        raise options.refusal("oov_token", "given for an inverse lookup")

    def build(call: Call, x: Tensor) -> Tensor:
        keys = _as_text(x) if kind is str and not is_inverse else call.as_integers(_as_numbers(x))
        op = ops.InverseLookup if is_inverse else ops.Lookup
        return _encode_tokens(call, settings, call.apply(op(settings.vocabulary(call)), keys))

    return build


@lowers("CategoryEncoding")
def category_encoding(options: Options) -> Build:
    mode = _read_mode(options, *(["tf_idf"] if options.lists("max_tokens") else []), default="multi_hot")
    # Before TensorFlow 2.5 it had max_tokens, and stored what `adapt` found: their number, and weights.
    key = "max_tokens" if options.lists("max_tokens") else "num_tokens"
    stored_depth = options.slot("num_elements", learned=False) if key == "max_tokens" and not options.has(key) else None
    stated_depth = 0 if stored_depth else options.size(key)
    idf_weights = options.slot("idf_weights", learned=False) if mode == "tf_idf" else None
    if mode == "count":
        options.takes("count_weights")

    def build(call: Call, x: Tensor) -> Tensor:
        depth = int(call.read(stored_depth, ())) if stored_depth else stated_depth
        indices = call.as_integers(_as_numbers(x))
        if indices.rank == 1 and options.era.version < (2, 6):
            indices = insert_axes(call, indices, -1)
        if idf_weights:
            counts = _encode(call, options, indices, mode, depth)
            return call.apply(ops.Multiply(), counts, call.param(idf_weights, (depth,)))
        if (weights := call.keywords.get("count_weights")) is None:
            y = _encode(call, options, indices, mode, depth, strict=options.era.version < (3,))
            return _in_layer_type(call, options, y)
        if indices.rank == 1:
            raise TranslationError("it would merge all samples into one vector. Give its input the shape (1,)")
        one_hot = call.apply(ops.OneHot(depth), indices)
        weighted = call.apply(ops.Multiply(), one_hot, insert_axes(call, call.tensor(weights), -1))
        return call.apply(ops.Reduce(1, kind="sum"), weighted)

    return build


@lowers("Discretization")
def discretization(options: Options) -> Build:
    mode = _read_mode(options)
    options.binds_arrays = True  # it has a summary only if it was adapted
    options.ignore("num_bins", "epsilon")
    listed = _read_boundaries(options)

    def build(call: Call, x: Tensor) -> Tensor:
        bounds = (_find_quantiles(call, options) if listed is None else listed).tolist()
        boundaries = [bound if math.isinf(bound) else shortest_decimal("a boundary", bound) for bound in bounds]
        call.integer_type = "int32" if options.era.version >= (3,) else "int64"
        indices = call.apply(ops.Bucketize(tuple(boundaries)), _as_numbers(x))
        return _in_layer_type(call, options, _encode(call, options, indices, mode, len(boundaries) + 1))

    return build


def _find_quantiles(call: Call, options: Options) -> Array:
    """Return the boundaries that `adapt` found, from its summary: a row of sorted values above their weights."""
    summaries = [array for array in call.stored if len(array.shape) == 2 and array.shape[0] == 2 and array.shape[1]]
    if not summaries or options.era.version < (2, 6):
        raise TranslationError(
            "its bin_boundaries are missing: the file does not hold what `adapt` found. Give the layer bin_boundaries, "
            "or export the model as a SavedModel"
        )
    values, weights = summaries[0].read()
    share = 1 / options.size("num_bins")
    if len(values) * share < 1:
        return values[:-1]
    totals = weights.cumsum()
    return np.interp(share + np.arange(0, 1, share), totals / totals[-1], values).astype("float32")[:-1]


def _read_boundaries(options: Options) -> Array | None:
    key = "bins" if options.lists("bins") else "bin_boundaries"
    if not isinstance(options.raw(key, None), list | dict):
        return None
    boundaries = options.array(key).astype("float32").ravel()
    # In TensorFlow 2.4, which lists a last bound of infinity, and in 2.5, a value on a boundary is in the lower bucket.
    is_of_2_4 = key == "bins" and boundaries[-1:].tolist() == [np.inf]
    if is_of_2_4 or options.era.version[:2] == (2, 5):
        boundaries = np.nextafter(boundaries[:-1] if is_of_2_4 else boundaries, np.float32(np.inf))
    return boundaries


@lowers("Hashing")
def hashing(options: Options) -> Build:
    mode = _read_mode(options)
    bins = options.size("num_bins")
    salt = read_salt(options)
    is_text = options.has("mask_value") and isinstance(options.raw("mask_value"), str)
    mask = read_token(options, "mask_value", str if is_text else int)
    if salt == _PLACEHOLDER_SALT and options.era.version < (2, 6):
        salt = None
        options.warnings.append(
            f"{options.era.label} saves a Hashing without a salt as if it had one. The translation hashes as the model "
            "did before it was saved, and not as Keras does after loading it"
        )

    def build(call: Call, x: Tensor) -> Tensor:
        if mask is not None and x.dtype is not (DType.STRING if isinstance(mask, str) else DType.INTEGER):
            raise TranslationError(f"its mask_value is {mask!r:.80}, but its input is {x.dtype}")
        call.integer_type = "int64"
        keys = x if x.dtype is DType.STRING else call.as_integers(x)
        if mode == "one_hot" and options.era.version >= (3,):  # which drops such an axis twice
            keys = _squeeze_last(call, keys)
        indices = call.apply(ops.HashBuckets(bins, salt, mask), keys)
        return _in_layer_type(call, options, _encode(call, options, indices, mode, bins))

    return build


@lowers("HashedCrossing")
def hashed_crossing(options: Options) -> Build:
    mode = _read_mode(options)
    bins = options.size("num_bins")

    def build(call: Call, *xs: Tensor) -> Tensor:
        are_keys = all(x.shape[1:] in ((), (1,)) and x.dtype in (DType.STRING, DType.INTEGER) for x in xs)
        if len(xs) < 2 or not are_keys:
            raise TranslationError("it crosses two or more inputs, each with one string or integer a sample")
        call.integer_type = "int64"
        indices = call.apply(ops.HashCross(bins), *xs)
        return _in_layer_type(call, options, _encode(call, options, indices, mode, bins))

    return build
