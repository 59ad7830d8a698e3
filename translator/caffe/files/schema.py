"""Caffe's message classes, in a pool of their own so that they never clash with an installed Caffe."""

import functools
from importlib import resources
from typing import Any, TypeAlias

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

Message: TypeAlias = Any
"""A protobuf message. It is untyped because its class is built at run time."""


@functools.cache
def _load_pool() -> descriptor_pool.DescriptorPool:
    pool = descriptor_pool.DescriptorPool()
    compiled = resources.files("translator.proto").joinpath("caffe.desc").read_bytes()
    for file in descriptor_pb2.FileDescriptorSet.FromString(compiled).file:
        pool.Add(file)
    return pool


def new_message(name: str) -> Message:
    return message_factory.GetMessageClass(_load_pool().FindMessageTypeByName(f"caffe.{name}"))()


def enum_name(message: Message, field: str) -> str:
    """Return an enum field's value as the prototxt spells it, such as "MAX"."""
    enum_type = message.DESCRIPTOR.fields_by_name[field].enum_type
    return enum_type.values_by_number[getattr(message, field)].name
