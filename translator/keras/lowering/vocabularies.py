"""Builds the vocabulary of a lookup layer from its options and from what the file stores for it."""

import itertools
from dataclasses import dataclass
from typing import Any

import numpy as np

from nnlib.common import SKIPPED, Array, Vocabulary
from translator.common.errors import TranslationError
from translator.keras.files.vocabularies import IDF_WEIGHTS, LISTING, TABLE, decode_token
from translator.keras.lowering.options import Options
from translator.keras.lowering.table import Call

NEVER_COUNTED = 2**63 - 1
"""Keras's index for a mask token in an encoding."""

_RESAVE = "Where the layer has its vocabulary, save the whole model with model.save('model.keras')"


def read_token(options: Options, key: str, kind: type) -> Any:
    token = options.raw(key) if options.has(key) else None
    if token is not None and not _is_token(token, kind):
        raise options.refusal(key, "a string" if kind is str else "a whole number")
    return token


def _is_token(token: Any, kind: type) -> bool:
    return isinstance(token, str) if kind is str else type(token) is int and -(2**63) <= token < 2**63


def read_salt(options: Options) -> tuple[int, ...] | None:
    if options.raw("salt", None) is None:
        return None
    return options.sizes("salt", 2, least=-(2**63))


def make_vocabulary(call: Call, **fields: Any) -> Vocabulary:
    try:
        return Vocabulary(name=call.builder.vocabulary_names.take(call.name), **fields)
    except ValueError as error:
        raise TranslationError(f"{error}. Correct it, and save the model again") from error


@dataclass(eq=False)
class LookupSettings:
    """What Keras's IndexLookup is told. The indices are the mask's, then the buckets', then the tokens'."""

    options: Options
    kind: type
    mode: str
    mask_token: Any
    oov_token: Any
    oov_buckets: int = 1
    hashes_integers: bool = False
    salt: tuple[int, ...] | None = None

    def __post_init__(self) -> None:
        options = self.options
        options.binds_arrays = True
        options.ignore("has_input_vocabulary", "vocabulary_dtype", "vocabulary", "idf_weights")
        options.choice("encoding", ("utf-8", "utf8", "ascii"), "utf-8")
        self._size = options.raw("vocabulary_size", None)
        options.ignore("max_tokens", "max_values")
        is_padded = options.flag("pad_to_max_tokens", False) and options.has("max_tokens")
        self._padded_size = options.size("max_tokens") if is_padded else None
        self._oov_index = int(self.mask_token is not None and self.mode == "int")
        self._first_index = self._oov_index + self.oov_buckets

    def vocabulary(self, call: Call) -> Vocabulary:
        """All calls of the layer share it."""
        if self not in call.builder.vocabularies:
            tokens = self._read_tokens(call)
            call.builder.vocabularies[self] = make_vocabulary(
                call,
                first_index=self._first_index,
                oov_index=self._oov_index,
                oov_buckets=self.oov_buckets,
                hashes_integers=self.hashes_integers,
                salt=self.salt,
                oov_token=self.oov_token,
                mask_token=self.mask_token,
                mask_index=0 if self.mode == "int" else SKIPPED,
                tokens=tokens,
            )
        return call.builder.vocabularies[self]

    def depth(self, call: Call) -> int:
        """Return the width of an encoding."""
        return self._padded_size or self._first_index + len(self.vocabulary(call).tokens)

    def idf_weights(self, call: Call) -> Array:
        """Return one for each index. A config may leave out those of the buckets, which then get the mean."""
        depth = self.depth(call)
        if stored := next((array for array in call.stored if array.name == IDF_WEIGHTS), None):
            weights = stored.read() if stored.shape == (depth,) else None
        elif self.options.has("idf_weights"):
            weights = self.options.array("idf_weights").ravel()
            if len(weights) == len(self.vocabulary(call).tokens):
                weights = np.pad(weights, (self._first_index, 0), constant_values=weights.mean())
            if self._padded_size and len(weights) < depth:
                call.budget.spend(IDF_WEIGHTS, (depth,))
                weights = np.pad(weights, (0, depth - len(weights)))
        else:
            raise TranslationError(f"its idf_weights are missing. {_RESAVE}")
        if weights is None or len(weights) != depth:
            raise TranslationError(f"its idf_weights do not fit its {depth:,} tokens. {_RESAVE}")
        return weights.astype("float32")

    def _read_tokens(self, call: Call) -> list[Any]:
        stored = {array.name: array for array in call.stored}
        if TABLE in stored:
            tokens = self._tokens_in(stored[TABLE].read_exact().item())
        else:
            tokens = self._parse(stored[LISTING].read_exact().item()) if LISTING in stored else self._listed_tokens()
            special = [self.mask_token] * self._oov_index + [self.oov_token] * min(self.oov_buckets, len(tokens))
            if tokens[: self._first_index] == special:
                tokens = tokens[self._first_index :]
        if not tokens:
            raise TranslationError(f"its vocabulary is missing: the layer was saved before `adapt`. {_RESAVE}")
        if wrong := [token for token in tokens if not _is_token(token, self.kind)]:
            raise TranslationError(f"its vocabulary holds {wrong[0]!r:.80}, which is no {self.kind.__name__}")
        if self._size not in (None, 0, self._first_index + len(tokens)) and len(set(tokens)) == len(tokens):
            raise TranslationError(
                f"its vocabulary has {self._first_index + len(tokens):,} entries, but its config says "
                f"{self._size!r:.20}. The file is damaged, or a token holds a line end: export it as a SavedModel"
            )
        return tokens

    def _tokens_in(self, table: dict[Any, Any]) -> list[Any]:
        """Up to TensorFlow 2.5, a table also holds the special tokens, and nothing else makes a token the mask."""
        is_inverse = self.options.flag("invert", False)
        pairs = {(value, key) if is_inverse else (key, value) for key, value in table.items()}
        masks = {(self.mask_token, 0 if self.mode == "int" else NEVER_COUNTED)}
        if self.options.era.version < (2, 6) and pairs.isdisjoint(masks):
            self.mask_token = None
        pairs -= masks | ({(self.oov_token, self._oov_index)} if self.oov_buckets == 1 else set())
        by_index = {index: token for token, index in pairs}
        indices = range(self._first_index, self._first_index + len(pairs))
        if by_index.keys() != set(indices):
            raise TranslationError(f"its table does not count its tokens from {self._first_index}, as its config says")
        return [by_index[index] for index in indices]

    def _listed_tokens(self) -> list[Any]:
        listed = self.options.raw("vocabulary", None)
        if isinstance(listed, str):
            raise TranslationError(
                f"its vocabulary is missing: it names the file {listed!r:.200}, which is no part of the model and is "
                "never read. Give the layer the tokens as a list, or export the model as a SavedModel"
            )
        if not isinstance(listed, list):
            raise TranslationError(f"its vocabulary is missing: this file does not hold what `adapt` found. {_RESAVE}")
        return list(map(_unwrap_bytes, listed))

    def _parse(self, listing: bytes) -> list[Any]:
        """Parse the lines that Keras writes in text mode, with no escapes."""
        is_from_windows = listing.count(b"\r\n") == listing.count(b"\n")
        tokens = list(map(decode_token, listing.split(b"\r\n" if is_from_windows else b"\n")))
        if tokens[-1] == "" and tokens[-2:] != ["", ""] and self._size != len(tokens):  # an editor's last line end
            tokens.pop()
        if self._size == len(tokens) - 1:  # a line end, as a token of its own, makes two empty lines
            pairs = enumerate(itertools.pairwise(tokens))
            if empty := [position for position, pair in pairs if pair == ("", "")]:
                tokens[empty[-1] : empty[-1] + 2] = ["\n"]
        if self.kind is str:
            return tokens
        return [int(token) if token.removeprefix("-").isdecimal() else token for token in tokens]


def _unwrap_bytes(token: Any) -> Any:
    match token:
        case {"class_name": "__bytes__", "config": {"value": str(text)}}:
            return text
        case {"class_name": "__bytes__", "value": str(text)}:  # in HDF5 and in a SavedModel's metadata
            return text
    return token
