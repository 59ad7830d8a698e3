"""The message classes of the schemas in proto/, in pools of their own so that they never clash with a framework's."""

import functools
from importlib import resources
from typing import Any, TypeAlias

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

Message: TypeAlias = Any
"""A protobuf message. It is untyped because its class is built at run time."""


@functools.cache
def _load_schema(schema: str) -> Any:
    compiled = resources.files("translator.proto").joinpath(f"{schema}.desc").read_bytes()
    (file,) = descriptor_pb2.FileDescriptorSet.FromString(compiled).file
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return pool.FindFileByName(file.name)


def message_class(schema: str, name: str) -> Any:
    """Return the class of a message in proto/<schema>.proto."""
    return message_factory.GetMessageClass(_load_schema(schema).message_types_by_name[name])
