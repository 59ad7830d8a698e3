"""Caffe's message classes."""

from translator.common.protos import Message as Message
from translator.common.protos import message_class


def new_message(name: str) -> Message:
    return message_class("caffe", name)()


def enum_name(message: Message, field: str) -> str:
    """Return an enum field's value as the prototxt spells it, such as "MAX"."""
    enum_type = message.DESCRIPTOR.fields_by_name[field].enum_type
    return enum_type.values_by_number[getattr(message, field)].name
