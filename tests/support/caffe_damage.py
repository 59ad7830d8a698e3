"""Seeded damage to Caffe's files: to their bytes, and through the schema to their fields."""

from pathlib import Path

import h5py
import numpy as np
from google.protobuf import text_format

from translator import TranslationError, translate
from translator.caffe.files import schema
from translator.caffe.layers import TABLE
from translator.caffe.net import inputs

WHOLE = [0, 1, 2, 3, 4, 7, -1, -2, -5, 1000, 2**31 - 1, -(2**31), 2**32 - 1, 2**62]
REAL = [0, 0.5, 1, 2, -1, -0.5, 1e-40, 3e38, -3e38, float("inf"), float("nan")]
TYPES = [*TABLE, *inputs.SETTINGS_FIELDS, "Python", "Warp", "conv", "padding", "pool", "data"]
WORDS = ["", "x", "label", "a/b", "xavier", "bilinear", "gaussian", "positive_unitball", "multistep", "poly", "Adam"]
MARKS = [b"{", b"}", b"<", b">", b"[", b"]", b'"', b"'", b":", b",", b"#", b"\\", b"\n", b"-", b"0", b"\xe9", b"\0"]


def damaged_bytes(contents, rng):
    """Truncate, or drop, repeat or replace a short stretch."""
    start = rng.randrange(len(contents))
    end = start + rng.choice([1, 1, 4, 20])
    head, middle, tail = contents[:start], contents[start:end], contents[end:]
    others = [b"", middle * 2, rng.choice(MARKS), rng.choice(MARKS) + middle, rng.randbytes(len(middle))]
    return rng.choice([head, *(head + other + tail for other in others)])


def _is_list(message, field):
    return hasattr(getattr(message, field.name), "append")


def _messages(message):
    yield message
    for field, value in message.ListFields():
        for inner in (value if _is_list(message, field) else [value]) if field.message_type else []:
            yield from _messages(inner)


def _value(field, names, rng):
    if field.enum_type:
        return rng.choice(field.enum_type.values).number
    if field.type == field.TYPE_STRING:
        return rng.choice(TYPES if field.name == "type" and rng.random() < 0.7 else rng.choice([WORDS, names or WORDS]))
    if field.type == field.TYPE_BYTES:
        return rng.randbytes(rng.choice([0, 1, 4, 6, 16]))
    if field.type == field.TYPE_BOOL:
        return rng.random() < 0.5
    if field.type in (field.TYPE_FLOAT, field.TYPE_DOUBLE):
        return rng.choice(REAL)
    unsigned = field.type == field.TYPE_UINT32
    bound = {field.TYPE_UINT32: 2**32, field.TYPE_INT64: 2**63}.get(field.type, 2**31)
    return rng.choice([value for value in WHOLE if value < bound and (value >= 0 or not unsigned)])


def _change(message, names, rng):
    present = [field for field, _ in message.ListFields()]
    field = rng.choice(present if present and rng.random() < 0.6 else message.DESCRIPTOR.fields)
    value = getattr(message, field.name)
    drop = field in present and rng.random() < 0.3
    if not _is_list(message, field):
        if drop:
            message.ClearField(field.name)
        elif field.message_type:
            _change(value, names, rng)
        else:
            setattr(message, field.name, _value(field, names, rng))
    elif drop:
        del value[rng.randrange(len(value))]
    elif field.message_type and value:
        value.append(rng.choice(value))
    elif field.message_type:
        _change(value.add(), names, rng)
    elif value and rng.random() < 0.7:
        value[rng.randrange(len(value))] = _value(field, names, rng)
    else:
        value.append(_value(field, names, rng))


def damaged_fields(message, rng):
    """Drop, add or change up to three fields, at any depth."""
    for _ in range(rng.choice([1, 1, 2, 3])):
        inner = list(_messages(message))
        _change(rng.choice(inner), [top for each in inner for top in getattr(each, "top", ())], rng)
    return message


def damaged_text(contents, kind, rng):
    if rng.random() < 0.2:
        return damaged_bytes(contents, rng)
    return text_format.MessageToString(
        damaged_fields(text_format.Parse(contents, schema.new_message(kind)), rng)
    ).encode()


def damaged_weights(contents, rng):
    if rng.random() < 0.3:
        return damaged_bytes(contents, rng)
    return damaged_fields(schema.new_message("NetParameter").FromString(contents), rng).SerializeToString()


def damage_hdf5(path, rng):
    """Drop, rename or replace an array or a group."""
    with h5py.File(path, "r+") as file:
        names = []
        file.visit(names.append)
        name = rng.choice(names)
        others = [None, "text", 1.5, np.zeros((0, 3)), np.ones((2, 3), "int8"), np.dtype("f4"), h5py.Empty("f4")]
        if rng.random() < 0.3:
            file.move(name, f"{name.rpartition('/')[0]}/{rng.choice(['7', '99', '00', '1000', '٣', 'w'])}")
            return
        if isinstance(old := file[name], h5py.Dataset):
            others += [old[()].astype(kind) for kind in ("complex64", "bool", ">f8", "S3")] + [old[()].T, old[()][None]]
        del file[name]
        if (other := rng.choice(others)) is not None:
            file[name] = other


def outcome(path, **options):
    """Return the translation, or None for a refusal, which must leave nothing behind."""
    before = set(Path().iterdir())
    try:
        return translate(path, "out", force=True, **options)
    except TranslationError:
        assert set(Path().iterdir()) == before
        return None
