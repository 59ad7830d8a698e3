"""A model's stored files: its folder, manifest and weights."""

# What the translator uses.
from nnlib.storage.file_kinds import FileKind, kind_of
from nnlib.storage.manifest import CarriedState, Fitting, Generated, Head, ImageTransform, Input, Keys, Manifest
from nnlib.storage.vocabularies import to_json as vocabularies_to_json
