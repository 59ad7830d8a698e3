"""Recognising py-faster-rcnn's Python ProposalLayer, and reading its param_str as data."""

from typing import Any

from translator.caffe.files import schema
from translator.caffe.files.schema import Message
from translator.common.errors import TranslationError

PYTHON_PROPOSAL = "Python's ProposalLayer"
"""Its key in the table of lowerings."""

_MAX_CHARACTERS = 1000
_NUMBER_TAGS = ("tag:yaml.org,2002:int", "tag:yaml.org,2002:float")
_LIST_TAGS = ("tag:yaml.org,2002:seq", "tag:yaml.org,2002:python/tuple")
_DEFAULTS = {"ratios": [0.5, 1.0, 2.0], "scales": [8.0, 16.0, 32.0]}
_EXAMPLE = "Write it as in \"{'feat_stride': 16, 'scales': [8, 16, 32]}\""


def kind_of(spec: Message) -> str:
    """Return a layer's key in the table of lowerings. Other modules have a ProposalLayer too, with other rules."""
    python = spec.python_param
    is_proposal = python.layer == "ProposalLayer" and python.module.split(".")[-2:] == ["rpn", "proposal_layer"]
    return PYTHON_PROPOSAL if spec.type == "Python" and is_proposal else spec.type


def read_python_proposal(spec: Message) -> Message:
    """Return the layer's settings as a ProposalParameter, whose defaults are those of py-faster-rcnn's cfg.TEST."""
    values = _DEFAULTS | _parse_param_str(spec.python_param.param_str)
    strides = values.pop("feat_stride", [])
    if len(strides) != 1 or not (strides[0].is_integer() and 0 < strides[0] < 2**31):
        raise TranslationError(f"param_str must give one positive whole feat_stride, not {strides}. {_EXAMPLE}")
    if unknown := sorted(values.keys() - _DEFAULTS.keys()):
        raise TranslationError(
            f"param_str sets {unknown}, which py-faster-rcnn's layer lacks. Remove them, or give a plug-in for the fork"
        )
    settings = schema.new_message("ProposalParameter")
    settings.feat_stride = int(strides[0])
    settings.ratio[:] = values["ratios"]
    settings.scale[:] = values["scales"]
    return settings


def _parse_param_str(text: str) -> dict[str, list[float]]:
    """Read a YAML mapping to numbers or lists of them. Only its syntax tree is built, so no tag can run anything."""
    import yaml  # late, since PyYAML is slow to import

    if len(text) > _MAX_CHARACTERS:
        raise TranslationError(f"param_str has {len(text):,} characters, but the limit is {_MAX_CHARACTERS:,}")
    try:
        root = yaml.compose(text, yaml.SafeLoader)
        if not isinstance(root, yaml.MappingNode) or not all(isinstance(key.value, str) for key, _ in root.value):
            raise ValueError("it is no mapping of names")
        return {key.value: _read_numbers(node) for key, node in root.value}
    except (yaml.YAMLError, RecursionError, TypeError, ValueError) as error:
        raise TranslationError(f"param_str is {text!r:.200}, not a mapping of names to numbers. {_EXAMPLE}") from error


def _read_numbers(node: Any) -> list[float]:
    items = node.value if node.tag in _LIST_TAGS else [node]
    if any(getattr(item, "tag", None) not in _NUMBER_TAGS for item in items):
        raise ValueError("a value is no number")
    return [float(item.value) for item in items]
