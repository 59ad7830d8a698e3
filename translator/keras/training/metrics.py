"""Reads Keras's metrics, and those that plug-ins define. One that is not implemented is left out with a warning."""

import contextlib
import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from nnlib.common import Shape
from nnlib.training import ACCURACIES, Metric, bind_criteria, default_metrics, target_shape
from translator.common.errors import TranslationError
from translator.keras.config.nodes import unwrap_objects
from translator.keras.config.origins import Origin, is_saved_object, name_of, origin_of, without_package
from translator.keras.files.era import Era
from translator.keras.lowering.function_plugins import settings_of, stub_for
from translator.keras.lowering.options import Options
from translator.keras.training import DAMAGE_ERRORS, PluginError
from translator.keras.training.context import TrainingContext
from translator.keras.training.entries import config_of, is_wrapper, namesake_warnings, options_of, unwrap_function
from translator.keras.training.losses import OFTEN_OWN, OutputLoss, find_loss_kind, read_settings
from translator.keras.training.tallies import TALLY_KINDS, read_tally
from translator.plugins.stubs import hint

# In nnlib, "accuracy" is the kind that takes class numbers.
_KINDS = {
    "binaryaccuracy": "binary_accuracy",
    "categoricalaccuracy": "categorical_accuracy",
    "topkcategoricalaccuracy": "categorical_accuracy",
    "sparsecategoricalaccuracy": "accuracy",
    "sparsetopkcategoricalaccuracy": "accuracy",
}
# For each kind that the shorthand "accuracy" can mean, the functions that tf.keras may save for it. A model that is
# saved before it has seen any targets is taken to have one-hot ones.
_SAVED_FOR_SHORTHAND = {
    "binary_accuracy": ("binary_accuracy",),
    "categorical_accuracy": ("categorical_accuracy",),
    "accuracy": ("sparse_categorical_accuracy", "categorical_accuracy"),
}
_UNREADABLE = TranslationError, ValueError, *DAMAGE_ERRORS


@dataclass(frozen=True)
class _SavedMetric:
    output: str
    entry: Any
    is_weighted: bool


def read_metrics(
    compiled: Mapping[str, Any],
    outputs: Sequence[str],
    losses: Mapping[str, OutputLoss],
    added: Sequence[Metric],
    context: TrainingContext,
) -> Sequence[Metric] | None:
    """Return the file's metrics, or None for the default ones.

    `losses` has those of the `outputs` that have one, and `added` the metrics from `add_metric`.
    """
    saved_metrics = _list_saved_metrics(compiled, outputs, context.era)
    metrics: list[Metric] = []
    left_out = []
    times_named: Counter[str] = Counter()
    times_computed: Counter[str] = Counter()
    may_have_prefix = context.era.version < (3,) and ("optimizer_config" in compiled or _are_renamed(saved_metrics))
    names = _name_metrics(saved_metrics, losses, context.era, len(outputs) > 1, may_have_prefix)
    released_names = _name_metrics(saved_metrics, losses, context.era, len(losses) > 1, may_have_prefix=True)
    taken = set(names)
    for saved, name, released_name in zip(saved_metrics, names, released_names, strict=True):
        if saved.is_weighted and name in times_named:  # without sample weights, only the name differs
            name = re.sub(f"^({re.escape(saved.output)}_)?", r"\g<0>weighted_", name)
        unique_name = f"{name}_{times_named[name]}" if times_named[name] else name
        times_named[name] += 1
        try:
            metric = _read_metric(saved.entry, losses[saved.output], context)
        except PluginError:
            raise
        except _UNREADABLE:
            left_out.append(name)
            continue
        metric = metric.changed(weighted=saved.is_weighted or None)
        metrics.append(metric.changed(name=unique_name))
        # Programs may read the first release's keys, which had other prefixes and told repeats apart by underscores.
        released_key = released_name + "_" * (times_computed[released_name] if len(losses) == 1 else 0)
        if released_key not in taken and not saved.is_weighted and _is_accuracy_or_own(metric):
            metrics.append(metric.changed(name=released_key))
            taken.add(released_key)
        times_computed[released_name] += 1
    if left_out:
        context.warnings.append(left_out_warning(left_out))
    # The default accuracy must not pass for one that is left out.
    lacks_accuracy = any(name.lower().endswith(("acc", "accuracy")) for name in left_out)
    if lacks_accuracy or any(map(_is_accuracy_or_own, metrics)):
        return [*metrics, *added] or ()
    return [*metrics, *added, *_name_default_metrics(losses, times_named)] if metrics or added else None


def _is_accuracy_or_own(metric: Metric) -> bool:
    return metric.kind in (*ACCURACIES, "mean")


def _name_default_metrics(losses: Mapping[str, OutputLoss], taken: Collection[str]) -> list[Metric]:
    """Return the accuracies that are reported wherever the source names none."""
    heads = {each.output: each.head for each in losses.values()}
    metrics = default_metrics([each.loss for each in losses.values()], heads)
    pairs = zip(metrics, bind_criteria(metrics, heads, "accuracy"), strict=True)
    return [metric.changed(name=bound.name) for metric, bound in pairs if bound.name not in taken]


def left_out_warning(names: Sequence[str]) -> str:
    listed = ", ".join(f"{name!r:.80}" for name in dict.fromkeys(names))
    return f"Training and evaluation do not compute these of the file's metrics: {listed}"


def _list_saved_metrics(compiled: Mapping[str, Any], outputs: Sequence[str], era: Era) -> list[_SavedMetric]:
    saved_metrics = []
    try:
        for key in "metrics", "weighted_metrics":
            for output, value in _assign_to_outputs(compiled.get(key), outputs, era).items():
                saved_metrics += [_SavedMetric(output, entry, key == "weighted_metrics") for entry in _flatten(value)]
    except DAMAGE_ERRORS:
        return [_SavedMetric("", {}, is_weighted=False)]  # which is then warned of as damaged
    return saved_metrics


def _is_container(value: Any) -> bool:
    return isinstance(value, list) or (isinstance(value, dict) and "class_name" not in value)


def _flatten(value: Any) -> Iterator[Any]:
    value = unwrap_objects(value)
    if _is_container(value):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _flatten(item)
    elif value:
        yield value


def _assign_to_outputs(value: Any, outputs: Sequence[str], era: Era) -> dict[str, Any]:
    """Return each output's metrics. A flat list is for every output before Keras 3, and since has an item for each."""
    value = unwrap_objects(value)
    if isinstance(value, dict) and _is_container(value) and set(value) <= set(outputs):
        return value
    is_one_each = isinstance(value, list) and len(value) == len(outputs)
    if is_one_each and (era.version >= (3,) or any(_is_container(unwrap_objects(item)) for item in value)):
        return dict(zip(outputs, value, strict=True))
    return dict.fromkeys(outputs, value)


def _are_renamed(saved_metrics: Sequence[_SavedMetric]) -> bool:
    """Whether tf.keras has put the outputs' names in front, as it does at the first batch, and for HDF5 in saving."""
    return all(
        _saved_name(saved, has_prefix=False, may_have_prefix=False).startswith(f"{saved.output}_")
        for saved in saved_metrics
        if is_saved_object(saved.entry)
    )


def _name_metrics(
    saved_metrics: Sequence[_SavedMetric],
    losses: Mapping[str, OutputLoss],
    era: Era,
    has_prefix: bool,
    may_have_prefix: bool,
) -> list[str]:
    """Name each metric as Keras does, but for "acc", which becomes "accuracy" unless another metric has that name.

    `has_prefix` puts the output's name in front, unless the saved name `may_have_prefix` and starts so.
    """
    saved_names = [_saved_name(saved, has_prefix, may_have_prefix) for saved in saved_metrics]
    names = list(saved_names)
    for i, saved in enumerate(saved_metrics):
        full_name = f"{saved.output}_accuracy" if has_prefix else "accuracy"
        with contextlib.suppress(*_UNREADABLE):
            if full_name not in saved_names and _is_shorthand(saved.entry, losses[saved.output], era):
                names[i] = full_name
    return names


def _saved_name(saved: _SavedMetric, has_prefix: bool, may_have_prefix: bool) -> str:
    try:
        name = str(settings_of(saved.entry).get("name") or without_package(name_of(saved.entry)))
    except _UNREADABLE:
        return "a damaged one"
    prefix = f"{saved.output}_"
    return prefix + name if has_prefix and not (may_have_prefix and name.startswith(prefix)) else name


def _is_shorthand(entry: Any, loss: OutputLoss, era: Era) -> bool:
    """Whether the entry is the word "accuracy", which leaves the kind to Keras.

    tf.keras's HDF5 has in its place a wrapper of that name, around the function that it picked.
    """
    if not is_wrapper(entry):
        return isinstance(entry, str) and entry.lower() in ("acc", "accuracy")
    settings = settings_of(entry)
    name = str(settings.get("name"))
    function = str(unwrap_function(entry))
    is_named_so = re.search(r"(^|_)acc(uracy)?$", name.lower()) and not name.endswith(function)
    if not is_named_so or not set(settings) <= {"name", "dtype", "fn"}:
        return False
    return function in _SAVED_FOR_SHORTHAND[_resolve_shorthand(loss, era)]


def _resolve_shorthand(loss: OutputLoss, era: Era) -> str:
    """Return the kind that "accuracy" means. From TensorFlow 2.2 on, that depends on the shapes alone."""
    goes_by_loss = era.standalone or era.version < (2, 3)
    if loss.head.shape[-1] == 1 or (goes_by_loss and loss.loss.kind == "binary_crossentropy"):
        return "binary_accuracy"
    return "categorical_accuracy" if _are_equal_squeezed(loss.target_shape, loss.head.shape) else "accuracy"


def _read_metric(entry: Any, loss: OutputLoss, context: TrainingContext) -> Metric:
    is_shorthand = _is_shorthand(entry, loss, context.era)
    function = unwrap_function(entry)
    if plugin := context.function_plugins.find("accuracy" if is_shorthand else function):
        shape = loss.target_shape if plugin.target_shape is None else (None, *plugin.target_shape)
        terms = context.heads.trace_metric(plugin, config_of(entry), loss.output, shape)
        return Metric("mean", of=terms, target=loss.output)
    if is_shorthand:
        return _make_accuracy(_resolve_shorthand(loss, context.era), loss)
    options = options_of(entry, context.era)
    if options.kind not in _KINDS:
        metric = _read_other_metric(entry, options, loss)
    elif options.kind == "binaryaccuracy":
        metric = _make_accuracy("binary_accuracy", loss).changed(threshold=options.number("threshold", 0.5))
    else:
        top_k = options.size("k", 5) if "topk" in options.kind else 1
        metric = _make_accuracy(_KINDS[options.kind], loss).changed(top_k=top_k)
    options.ignore("fn")
    options.check_all_read()
    context.warnings += namesake_warnings(entry, "metric", hint(stub_for(function, "y_true", "y_pred")))
    return metric


def _read_other_metric(entry: Any, options: Options, loss: OutputLoss) -> Metric:
    """Read one of Keras's metrics that is no accuracy. Many users have functions of their own by the same names."""
    function = unwrap_function(entry)
    origin = origin_of(function)
    if origin.is_own:
        raise ValueError("it is the user's own")
    if options.kind in TALLY_KINDS:
        # Keras takes a class's name as a string. Only Keras 3 takes it in lower case too.
        is_word = not isinstance(function, dict) and not is_wrapper(entry) and options.era.version >= (2, 3)
        names_a_class = is_word and (options.era.version >= (3,) or not str(function).islower())
        if not is_saved_object(function) and not names_a_class:
            raise ValueError("it is a function, where Keras has a class")
        metric = read_tally(options, loss.head.shape).changed(masked=None if options.era.version < (3,) else False)
    else:
        options.kind = options.kind.replace("logcosherror", "logcosh")
        kind = find_loss_kind(entry, options)
        if not kind or (kind in OFTEN_OWN and origin is not Origin.KERAS):
            raise ValueError("it is not implemented")
        metric = Metric(kind, **read_settings(kind, options, loss.head, loss.route))
    metric = _skip_padding(metric, loss).changed(of=loss.output)
    (bound,) = bind_criteria([metric], {loss.output: loss.head}, "metric")
    if not _are_equal_squeezed(loss.target_shape, target_shape(bound)[0]):
        raise ValueError("it takes other targets than the loss")
    return metric


def _skip_padding(metric: Metric, loss: OutputLoss) -> Metric:
    """Leave out a label that the loss ignores and that is no class, as Keras 3's IoU does. Others fail on it."""
    padding = loss.loss.get("ignore_label")
    if padding is None or 0 <= padding < (loss.head.shape[loss.loss.get("axis")] or 0):
        return metric
    if metric.get("ignore_label") not in (None, padding):
        raise ValueError("it would have to ignore two labels")
    return metric.changed(ignore_label=padding)


def _are_equal_squeezed(first: Shape, second: Shape) -> bool:
    return [size for size in first if size != 1] == [size for size in second if size != 1]


def _make_accuracy(kind: str, loss: OutputLoss) -> Metric:
    """Return an accuracy that, like Keras's, looks along the last axis and counts every position, whatever the loss."""
    shape = loss.head.shape
    if not _are_equal_squeezed(loss.target_shape, shape[:-1] if kind == "accuracy" else shape):
        raise ValueError("it takes other targets than the loss")
    if kind == "binary_accuracy":
        return Metric(kind, of=loss.output)
    if not shape[1:]:
        raise ValueError("it would look along the batch")
    axis = None if loss.head.axis == -1 else -1
    ignored = loss.loss.options.get("ignore_label")
    if kind == "accuracy" and ignored is not None:
        classes = shape[-1]
        if ignored < 0 or (classes and ignored >= classes):  # no prediction can match it, so it counts as a miss
            return Metric("overall_accuracy", of=loss.output, axis=axis, ignore_label=ignored)
    return Metric(kind, of=loss.output, axis=axis)
