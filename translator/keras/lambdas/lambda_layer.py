"""Lowers a Lambda layer, a Merge layer whose mode is a function, and an activation that is a lambda."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from nnlib.common import printable
from nnlib.graph import Tensor
from translator.common.errors import TranslationError
from translator.keras.bare.arguments import as_boolean, as_tensor
from translator.keras.bare.free_sizes import FreeSize
from translator.keras.config.nodes import find_leaves, iter_leaves, own_keywords
from translator.keras.lambdas import libraries, names  # noqa: F401  (the first fills the table of functions)
from translator.keras.lambdas.bytecode.instructions import Action, Instruction
from translator.keras.lambdas.bytecode.source_text import one_line, source_lines
from translator.keras.lambdas.evaluation.context import Evaluator
from translator.keras.lambdas.evaluation.library import ASSUMED_GLOBALS
from translator.keras.lambdas.evaluation.machine import PYTHON_ERRORS, call_value
from translator.keras.lambdas.evaluation.values import LibraryName, TensorValue, describe
from translator.keras.lambdas.saved import SavedFunction, load_value, read_saved_function
from translator.keras.lowering.options import Options
from translator.keras.lowering.table import Analysis, Build, Call, StaticValue
from translator.plugins.stubs import Stub, advice

_MAX_PROBLEMS = 4
_FROM_KERAS = ("mask", "training")


@dataclass(frozen=True)
class _Function:
    """A function that was read, and in which no unknown name is certain to be met."""

    saved: SavedFunction | LibraryName
    lines: list[str]
    options: Options

    def takes(self, parameter: str) -> bool:
        return isinstance(self.saved, SavedFunction) and parameter in self.saved.program.positional

    def reads(self, variable: str) -> bool:
        loads = Instruction(Action.LOAD, variable), Instruction(Action.LOAD_CELL, variable)
        return isinstance(self.saved, SavedFunction) and any(load in self.saved.program.walk() for load in loads)

    def evaluate(self, call: Call, stub: Stub, run: Callable[[Evaluator, Any], Any]) -> Any:
        """Return what `run` makes of the function. A refusal gets the function's text and the ways out."""
        saved = self.saved
        is_python_2 = isinstance(saved, SavedFunction) and saved.program.is_python_2
        evaluator = Evaluator(call, self.options, call_value, is_python_2)
        try:
            return run(evaluator, saved.bind(evaluator) if isinstance(saved, SavedFunction) else saved)
        except (TranslationError, *PYTHON_ERRORS) as error:
            reason = error if isinstance(error, TranslationError) else f"cannot be evaluated ({error!s:.200})"
            problem = printable(f"`{one_line(self.lines)}`: {reason}")
            way_out = "Replace it in the source, or use --outputs to cut the network before it."
            raise TranslationError("\n".join([problem, way_out, advice([stub])])) from None


def _read_function(options: Options, entry: Any, kind: Any = None, module: Any = None) -> _Function:
    try:
        saved = read_saved_function(entry, kind, module, options.steps)
    except PYTHON_ERRORS as error:
        raise TranslationError(f"its function is damaged ({error!s:.200}). Save the model again") from None
    if isinstance(saved, LibraryName):
        return _Function(saved, [saved.path], options)
    lines = source_lines(saved.program)
    options.steps.spend(sum(map(len, lines)))
    if problems := names.unknown_names(saved.program):
        raise TranslationError(f"`{one_line(lines)}`: {'; '.join(problems[:_MAX_PROBLEMS])}")
    for name in names.assumed_globals(saved.program):
        options.notes.append(
            f"In Lambdas, {name} is taken to be {ASSUMED_GLOBALS[name]}, since a file holds no globals"
        )
    if saved.rival:
        options.warnings.append(
            f"A Lambda is read as `{one_line(lines)}`. If it was saved on Windows, where Keras writes the byte 92 as "
            f"47, it may have been `{one_line(source_lines(saved.rival))}`"
        )
    return _Function(saved, lines, options)


def _show_values(function: _Function, arguments: dict[str, Any]) -> list[str]:
    """Return a line with the values that the function's text does not show, if it has any."""
    values = {}
    if isinstance(function.saved, SavedFunction):
        program = function.saved.program
        defaults = zip(reversed(program.positional), reversed(function.saved.defaults), strict=False)
        values = dict(reversed(list(defaults))) | dict(zip(program.frees, function.saved.closure, strict=False))
    shown = [f"{name} = {value!r:.60}" for name, value in (values | arguments).items() if name not in _FROM_KERAS]
    return [one_line([f"where {', '.join(shown)}"])] if shown else []


def prepare_activation(options: Options, entry: Any) -> Build:
    function = _read_function(options, entry)
    options.source_lines += [*function.lines, *_show_values(function, {})]

    def build(call: Call, x: Tensor) -> Any:
        def run(evaluator: Evaluator, callee: Any) -> Tensor:
            return as_tensor(call, evaluator.to_plain(evaluator.invoke(callee, TensorValue(x))))

        return function.evaluate(call, Stub("<lambda>", 1, [], {}), run)

    return build


def prepare_lambda(options: Options) -> Build:
    function = _read_function(
        options, options.raw("function"), options.raw("function_type", None), options.raw("module", None)
    )
    arguments = options.raw("arguments", {})
    if not isinstance(arguments, dict):
        raise options.refusal("arguments", "a dict")
    mask_function = None
    if options.has("mask"):
        mask_function = _read_function(
            options, options.raw("mask"), options.raw("mask_type", None), options.raw("mask_module", None)
        )
    # The output's shape follows from the ops. Keras only takes it on trust.
    options.ignore("output_shape", "output_shape_type", "output_shape_module", "mask_type", "mask_module")
    is_merge = options.flag("is_merge", False)
    options.source_lines += [*function.lines, *_show_values(function, arguments)]
    options.takes_anything()

    def build(call: Call) -> list[Any]:
        if extras := own_keywords(call.keywords):
            raise TranslationError(f"a Lambda that is called with {', '.join(extras)} is not implemented")
        inputs = _wrap_inputs(call, options)
        shapes = [x.shape if isinstance(x, Tensor) else None for x in _flatten(call.positional)]
        stub = Stub(call.name, len(shapes), [], {"arguments": arguments} if arguments else {}, input_shapes=shapes)

        def run(evaluator: Evaluator, callee: Any) -> tuple[list[Any], list[Tensor | None]]:
            keywords = {name: load_value(evaluator, value) for name, value in arguments.items()}
            if function.takes("mask"):
                keywords["mask"] = _masks_of(inputs)
            if function.takes("training") and not options.era.standalone:
                keywords["training"] = function.reads("training") and evaluator.is_training()
            returned = call_value(evaluator, callee, [_copy_lists(inputs)], keywords)
            results = _flatten_results(evaluator, returned)
            return _unwrap_results(evaluator, results), _kept_masks(evaluator, results)

        def run_mask(evaluator: Evaluator, callee: Any) -> list[Tensor | None]:
            masks = _masks_of(inputs)
            if is_merge and not any(_flatten(masks)):
                return []
            returned = evaluator.invoke(callee, masks) if is_merge else evaluator.invoke(callee, inputs, masks)
            results = _flatten_results(evaluator, returned)
            return [None if mask is None else as_boolean(call, evaluator.to_plain(mask)) for mask in results]

        results, masks = function.evaluate(call, stub, run)
        if mask_function and not all(masks):
            masks = mask_function.evaluate(call, stub, run_mask)
        call.result_masks = masks
        types = {call.integer_types[y] for y in results if y in call.integer_types}
        call.integer_type = "int64" if len(types) > 1 else next(iter(types), None)
        _warn_of_late_binding(call, function, "\n".join(options.source_lines), inputs)
        return results

    return build


def _wrap_inputs(call: Call, options: Options) -> Any:
    """Return the layer's argument: a tensor, or lists and dicts of them."""
    structure = call.positional[0] if len(call.positional) == 1 else call.positional
    is_lone = options.era.version < (3,) and isinstance(structure, list) and len(structure) == 1
    for x, mask in zip(_flatten(structure), _flatten(call.keywords.get("mask")), strict=False):
        if isinstance(x, Tensor) and mask is not None:
            call.masks[x] = call.tensor(mask)

    def wrap(value: Any) -> Any:
        if isinstance(value, Tensor):
            return TensorValue(value, call.masks.get(value), may_be_list=is_lone)
        if isinstance(value, dict):
            return {key: wrap(item) for key, item in value.items()}
        if isinstance(value, list):
            return list(map(wrap, value))
        return TensorValue(value.value) if isinstance(value, StaticValue) else value

    return wrap(structure[0] if is_lone else structure)


def _copy_lists(inputs: Any) -> Any:
    """Return the inputs in a list of their own, since the function may change it."""
    return inputs.copy() if isinstance(inputs, list | dict) else inputs


def _flatten(structure: Any) -> list[Any]:
    return [leaf for _, leaf in iter_leaves(structure)]


def _flatten_results(evaluator: Evaluator, returned: Any) -> list[Any]:
    """Return the leaves of what a function returned, in Keras's order."""
    evaluator.spend()
    if isinstance(returned, dict):
        returned = [returned[key] for key in sorted(returned)]
    if not isinstance(returned, list | tuple):
        return [returned]
    return [leaf for item in returned for leaf in _flatten_results(evaluator, item)]


def _masks_of(inputs: Any) -> Any:
    """Return the `mask` argument. It is None unless some input has a mask."""
    if isinstance(inputs, TensorValue):
        return TensorValue(inputs.mask) if inputs.mask else None
    if isinstance(inputs, dict):
        masks: Any = {key: _masks_of(item) for key, item in inputs.items()}
    else:
        masks = list(map(_masks_of, inputs)) if isinstance(inputs, list) else None
    return masks if any(_flatten(masks)) else None


def _kept_masks(evaluator: Evaluator, results: list[Any]) -> list[Tensor | None]:
    """Return the masks of the inputs that are returned as they are. From TensorFlow 2 on, a tensor carries its own."""
    masks = [result.mask if isinstance(result, TensorValue) else None for result in results]
    era = evaluator.era
    if any(masks) and era.tf_keras and evaluator.tensorflow_major != 2:
        raise TranslationError(f"returns an input that has a mask, which only some releases of {era.label} keep")
    return [None] * len(masks) if era.standalone else masks


def _unwrap_results(evaluator: Evaluator, results: list[Any]) -> list[Tensor | StaticValue]:
    call = evaluator.call
    unwrapped: list[Tensor | StaticValue] = []
    if not results:
        raise TranslationError("returns nothing")
    for result in results:
        if not isinstance(result, TensorValue):
            raise TranslationError(f"returns {describe(result)}, but must return tensors")
        plain = evaluator.to_plain(result)
        is_size = not isinstance(plain, Tensor) and (find_leaves(FreeSize, plain) or "int" in evaluator.dtype_of(plain))
        unwrapped.append(StaticValue(plain) if is_size else as_tensor(call, plain))
    return unwrapped


_LAMBDAS_READING = Analysis[dict[str, str]](lambda x: {}, lambda node, fact, position: [{} for _ in node.results])
"""For each tensor, the first Lambda that applied each function to it."""


def _warn_of_late_binding(call: Call, function: _Function, text: str, x: Any) -> None:
    """Warn of Lambdas that a loop made. Keras on TensorFlow 1 ran each at once, but saved the loop's last values."""
    has_closure = isinstance(function.saved, SavedFunction) and function.saved.closure
    era = function.options.era
    ran_at_once = era.standalone or era.version <= (2, 2, 4)
    if has_closure and ran_at_once and isinstance(x, TensorValue) and isinstance(x.value, Tensor):
        twin = _LAMBDAS_READING(call, x.value).setdefault(text, call.name)
        if twin != call.name:
            call.warnings.append(
                f"The Lambda {twin!r} has a twin that reads the same tensor. If a loop made them, the file holds only "
                "the last values of its variables, so the model is not the one that was trained"
            )
