"""Deciding whether a verification has passed, and wording its verdict."""

from dataclasses import replace

from nnlib.common import Comparison
from translator.model.core import SourceLayer
from translator.verify.comparator import ALWAYS_RANDOM
from translator.verify.degenerate_data import DegenerateDataCheck, is_saturated
from translator.verify.findings import MAX_TOLERANCE, Findings
from translator.verify.oracle import RECORD_ELSEWHERE


def report_nothing_compared(reason: object) -> Findings:
    return Findings(False, f"NOT verified: nothing was compared. {str(reason).rstrip('.')}.")


def add_verdict(findings: Findings, data_check: DegenerateDataCheck) -> Findings:
    """Return the findings with their verdict."""
    recording = data_check.recording
    model = data_check.model
    oracle = recording.label
    if failure := _describe_failure(findings, oracle, data_check):
        return replace(findings, verdict=f"NOT verified: {failure}.")
    swamped = sum(gradient.tolerance > MAX_TOLERANCE for gradient in findings.gradients)
    counts = {
        "layer": len(findings.layers),
        "output": len(findings.outputs),
        "gradient": len(findings.gradients) - swamped,
    }
    *others, last = [_pluralize(count, noun) for noun, count in counts.items() if count]
    compared = f"{', '.join(others)} and {last}" if others else last
    sentences = [f"Verified: {compared} agree with {oracle}."]
    uncompared = sum(1 for layer in model.layers if layer.nodes and layer not in findings.layers)
    if uncompared:
        sentences.append(
            f"It does not show the result of {_pluralize(uncompared, 'other layer')}, which the next covers."
        )
    if swamped:
        sentences.append(f"On this data, rounding swamps {_pluralize(swamped, 'other gradient')}.")
    for name, y in zip(model.graph.outputs, recording.outputs, strict=True):
        if is_saturated(y):
            sentences.append(describe_saturation(name))
    if recording.no_gradients:
        sentences.append(f"It gave no gradients ({recording.no_gradients}).")
    return replace(findings, passed=True, verdict=" ".join(sentences))


def describe_saturation(output: str) -> str:
    return f"On this data {output!r} holds nearly only 0 and 1, so that output and `check` show only gross faults."


def _pluralize(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def describe_difference(comparison: Comparison) -> str:
    if comparison.error == float("inf"):
        return "in its shape, or in where it is zero, infinite or NaN"
    allowed = f"{comparison.tolerance:.0e} is allowed" if comparison.tolerance else "integers must be equal"
    return f"by {comparison.error:.1e} of its largest value, where {allowed}"


def _describe_failure(findings: Findings, oracle: str, data_check: DegenerateDataCheck) -> str | None:
    """Return the most telling reason why the findings do not pass, or None if they do."""
    for layer, comparison in findings.layers.items():
        if not comparison.agrees and layer not in findings.excuses:
            difference = describe_difference(comparison)
            if comparison.error == float("inf"):
                difference += data_check.explain_overflow(layer)
            return f"the first layer that differs from {oracle} is {layer.name!r} ({layer.kind}), {difference}"
    if findings.excuses:
        return _describe_excuses(findings.excuses, len(findings.layers) - len(findings.excuses))
    for output in findings.outputs:
        if not output.agrees:
            difference = describe_difference(output)
            return f"each layer agrees with {oracle}, but the output {output.name!r} of predict differs {difference}"
    for comparison in [*findings.layers.values(), *findings.outputs]:
        if comparison.tolerance > MAX_TOLERANCE:
            return f"on this data, rounding swamps {comparison.name!r}. Give typical samples with --verify-input"
    if reason := data_check.explain_uninformative_output():
        return reason
    for gradient in findings.gradients:
        if not gradient.agrees:
            return (
                f"the outputs agree with {oracle}, but going backward, the first gradient that differs is that of "
                f"{gradient.name!r}, {describe_difference(gradient)}"
            )
    return None


def _describe_excuses(excuses: dict[SourceLayer, str], agreeing: int) -> str:
    names: dict[str, list[str]] = {}
    for layer, excuse in excuses.items():
        names.setdefault(excuse, []).append(repr(layer.name))
    reasons = []
    for excuse, layers in names.items():
        more = f" and {len(layers) - 3} more" if len(layers) > 3 else ""
        reasons.append(f"{excuse}: {', '.join(layers[:3])}{more}")
    way_out = "" if ALWAYS_RANDOM in names else f". {RECORD_ELSEWHERE}"
    return (
        f"{_pluralize(len(excuses), 'layer')} cannot be judged, and so neither can the outputs; the other {agreeing} "
        f"agree. {'. '.join(reasons)}. The translation follows the file as it was written{way_out}"
    )
