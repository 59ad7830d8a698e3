"""vocabularies.json: the tokens that a model looks up."""

import dataclasses
import functools
import json
from collections.abc import Iterable
from pathlib import Path

from nnlib.common.vocabulary import Vocabulary
from nnlib.storage import folder, json_records

FORMAT = 1


def to_json(vocabularies: Iterable[Vocabulary]) -> str:
    names = [field.name for field in dataclasses.fields(Vocabulary)]
    entries = [{name: getattr(vocabulary, name) for name in names} for vocabulary in vocabularies]
    return json.dumps({"format": FORMAT, "vocabularies": entries}, indent=1, ensure_ascii=False) + "\n"


class Vocabularies:
    """The vocabularies beside a `script`, by name. They are read on first use, from the file's `content` if given."""

    def __init__(self, script: str | Path, content: bytes | None = None) -> None:
        self._path = Path(script).with_name(folder.VOCABULARIES)
        self._content = content

    def __getitem__(self, name: str) -> Vocabulary:
        if name not in self._by_name:
            raise ValueError(f"{self._path} lacks the vocabulary {name!r}. Translate the model again")
        return self._by_name[name]

    @functools.cached_property
    def _by_name(self) -> dict[str, Vocabulary]:
        if self._content is None and not self._path.is_file():
            raise ValueError(f"{self._path} is missing. Copy the whole folder, or translate the model again")
        content = self._path.read_bytes() if self._content is None else self._content
        with json_records.reading(self._path, "was not written by nn2dml"):
            entries = json_records.parse_fields(content, FORMAT).get("vocabularies", ())
            vocabularies = [Vocabulary(**entry) for entry in entries]
            return {vocabulary.name: vocabulary for vocabulary in vocabularies}
