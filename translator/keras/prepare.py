"""The first stage of lowering: reads each layer's options, to learn whether it is supported and what it stores."""

import inspect
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from nnlib.graph import Tensor
from translator.common.errors import TranslationError
from translator.keras.config.network import ADD_LOSS, ADD_METRIC, INPUT, KerasLayer, Network, Slot
from translator.keras.config.nodes import iter_leaves, operands_of, own_keywords
from translator.keras.files.budget import StepBudget
from translator.keras.files.era import Era
from translator.keras.lambdas import prepare_lambda
from translator.keras.layers import TABLE, unread
from translator.keras.layers.built_in import NotBuiltInError
from translator.keras.lowering import lora, masks
from translator.keras.lowering.function_plugins import FunctionPlugins
from translator.keras.lowering.options import Options
from translator.keras.lowering.table import Build, Call
from translator.plugins.stubs import Stub

_OTHER_FLOATS = ("float16", "bfloat16", "float64", "mixed_float16", "mixed_bfloat16")
_NEVER_CAST = ("bool", "int8", "int16", "int32", "int64", "uint8", "uint16")
"""As a layer's type, these only describe its input."""


@dataclass(frozen=True)
class PreparedLayer:
    """A supported layer: the function that builds its ops, and the arrays that it stores."""

    build: Build
    slots: list[Slot]
    warnings: list[str]
    keywords: set[str] | None
    """The keywords that a call may pass. None means that `build` reads all the arguments itself."""
    binds_arrays: bool = False
    """Whether `build` itself matches the stored arrays, of which there may be more than slots."""
    notes: Sequence[str] = ()
    source_lines: Sequence[str] = ()

    def unknown_keywords(self, given: dict[str, Any]) -> list[str]:
        return [] if self.keywords is None else [key for key in own_keywords(given) if key not in self.keywords]

    def bind_inputs(self, call: Call, kind: str, era: Era) -> list[Tensor]:
        """Return the tensors that `build` takes.

        They get the masks in the call's `mask` keyword, and the result gets the first one's if `kind` propagates it.
        """
        if self.keywords is None:
            return []
        inputs = [call.tensor(operand) for operand in operands_of(call.positional)]
        for x, (_, mask) in zip(inputs, iter_leaves(call.keywords.get("mask")), strict=False):
            if mask is not None:
                call.masks[x] = call.tensor(mask)
        if inputs and masks.propagates_mask(kind, era):
            call.result_masks = [call.masks.get(inputs[0])]
        return inputs

    def can_take(self, call: Call, inputs: Sequence[Tensor]) -> bool:
        try:
            inspect.signature(self.build).bind(call, *inputs)
        except TypeError:
            return False
        return True

    def lower(self, call: Call, inputs: Sequence[Tensor]) -> list[Any]:
        """Add the ops for one call, and return its results."""
        call.warnings += self.warnings
        result = self.build(call, *inputs)
        return list(result) if isinstance(result, list | tuple) else [result]


@dataclass(frozen=True)
class Problem:
    """Why a layer is not supported."""

    reason: str
    stubs: Sequence[Stub] = ()
    """For the layer's activations that need a plug-in."""


def prepare_all(
    network: Network, era: Era, function_plugins: FunctionPlugins
) -> tuple[dict[KerasLayer, PreparedLayer], dict[KerasLayer, Problem]]:
    """Return the supported layers, and the reason why each of the others is not."""
    layers = [layer for layer in network.leaves() if layer.kind != INPUT]
    layout = next(filter(None, map(_layout_of, layers)), None)
    prepared = {}
    problems = {}
    steps = StepBudget()
    for layer in layers:
        layout = _layout_of(layer) or layout
        if reason := _why_unsupported(layer):
            problems[layer] = Problem(reason)
            continue
        options = Options(layer.kind, layer.config, era, layout, function_plugins, steps)
        try:
            prepared[layer] = prepare_layer(layer, options)
        except TranslationError as error:
            # So that the refusal offers a plug-in.
            layer.custom |= isinstance(error, NotBuiltInError) or bool(layer.namesakes)
            problems[layer] = Problem(f"{layer.saved_class}: {error}", [stub for _, stub in options.undefined])
    return prepared, problems


def _layout_of(layer: KerasLayer) -> Any:
    return layer.config.get("data_format") if "2D" in layer.kind or "3D" in layer.kind else None


def _why_unsupported(layer: KerasLayer) -> str | None:
    if layer.custom:
        return f"{layer.saved_class} is a custom class, whose code is not in the file"
    if layer.kind in (ADD_LOSS, ADD_METRIC):
        return f"{layer.kind} is in a Sequential, whose file does not show what it reads. Build a functional model"
    if layer.kind in unread.REASONS:
        return f"{layer.kind} is not supported. {unread.REASONS[layer.kind]}"
    return None if layer.kind in TABLE or layer.kind == "Lambda" else f"{layer.kind} is not supported"


def prepare_layer(layer: KerasLayer, options: Options) -> PreparedLayer:
    # Lambda stays out of TABLE, whose classes --verify hands to Keras.
    build = prepare_lambda(options) if layer.kind == "Lambda" else TABLE[layer.kind](options)
    if layer.kind in lora.KINDS and options.has("lora_rank"):
        build = lora.merge_adapters(options, build)
    if options.undefined:
        raise TranslationError("; ".join(dict.fromkeys(reason for reason, _ in options.undefined)))
    options.check_all_read()
    policy = options.dtype()
    takes_policy = options.takes_any_dtype or (layer.kind == "Lambda" and policy in _NEVER_CAST)
    if policy in _OTHER_FLOATS:
        options.warnings.append(
            f"The source computes in {policy} and the translation in float32, so last digits differ"
        )
    elif policy not in (None, "float32", "infer", "_infer") and not takes_policy:
        raise TranslationError(f"the dtype {policy!r:.80} is not implemented")
    return PreparedLayer(
        build,
        options.slots,
        options.warnings,
        options.keywords,
        options.binds_arrays,
        notes=options.notes,
        source_lines=options.source_lines,
    )
