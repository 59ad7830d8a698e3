"""What the comparisons amount to, in words."""

from dataclasses import replace

from nnlib.common import Comparison
from translator.model.core import SourceLayer
from translator.verify.degenerate_data import Evidence, is_saturated
from translator.verify.findings import LOOSEST, Findings


def unverified(reason: object) -> Findings:
    return Findings(False, f"NOT verified: nothing was compared. {str(reason).rstrip('.')}.")


def concluded(findings: Findings, evidence: Evidence) -> Findings:
    """Return the findings with their verdict."""
    model, recording = evidence.model, evidence.recording
    oracle, no_gradients = recording.label, recording.no_gradients
    if failure := _failure(findings, oracle, evidence):
        return replace(findings, verdict=f"NOT verified: {failure}.")
    blurred = sum(gradient.tolerance > LOOSEST for gradient in findings.gradients)
    counts = {
        "layer": len(findings.layers),
        "output": len(findings.outputs),
        "gradient": len(findings.gradients) - blurred,
    }
    *others, last = [_counted(count, noun) for noun, count in counts.items() if count]
    sentences = [f"Verified: {' and '.join(filter(None, [', '.join(others), last]))} agree with {oracle}."]
    if uncompared := sum(bool(layer.nodes) and layer not in findings.layers for layer in model.layers):
        sentences.append(
            f"It does not show the result of {_counted(uncompared, 'other layer')}, which the next covers."
        )
    if blurred:
        sentences.append(f"On this data, rounding swamps {_counted(blurred, 'other gradient')}.")
    for name, y in zip(model.graph.outputs, recording.outputs, strict=True):
        if is_saturated(y):
            sentences.append(
                f"On this data {name!r} holds nearly only 0 and 1, so that output and `check` show only gross faults."
            )
    if no_gradients:
        sentences.append(f"It gave no gradients ({no_gradients}).")
    return replace(findings, passed=True, verdict=" ".join(sentences))


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def _off(comparison: Comparison) -> str:
    if comparison.error == float("inf"):
        return "in its shape, or in where it is zero, infinite or NaN"
    return f"by {comparison.error:.1e} of its largest value, where {comparison.tolerance:.0e} is allowed"


def _failure(findings: Findings, oracle: str, evidence: Evidence) -> str | None:
    layers, excuses = findings.layers, findings.excuses
    if first := next((x for x in layers if not layers[x].agrees and x not in excuses), None):
        how = _off(layers[first]) + (evidence.overflow(first) if layers[first].error == float("inf") else "")
        return f"the first layer that differs from {oracle} is {first.name!r} ({first.kind}), {how}"
    if excuses:
        return _excused(excuses, len(layers) - len(excuses))
    if output := next((output for output in findings.outputs if not output.agrees), None):
        return f"each layer agrees with {oracle}, but the output {output.name!r} of predict differs {_off(output)}"
    if blurred := [c for c in [*layers.values(), *findings.outputs] if c.tolerance > LOOSEST]:
        return f"on this data, rounding swamps {blurred[0].name!r}. Give typical samples with --verify-input"
    if lack := evidence.lack():
        return lack
    if gradient := next((gradient for gradient in findings.gradients if not gradient.agrees), None):
        return (
            f"the outputs agree with {oracle}, but going backward, the first gradient that differs is that of "
            f"{gradient.name!r}, {_off(gradient)}"
        )
    return None


def _excused(excuses: dict[SourceLayer, str], agreeing: int) -> str:
    names: dict[str, list[str]] = {}
    for layer, excuse in excuses.items():
        names.setdefault(excuse, []).append(repr(layer.name))
    reasons = [
        f"{excuse}: {', '.join(own[:3])}{f' and {len(own) - 3} more' * bool(own[3:])}" for excuse, own in names.items()
    ]
    return (
        f"{_counted(len(excuses), 'layer')} cannot be judged, and so neither can the outputs; the other {agreeing} "
        f"agree. {'. '.join(reasons)}. The translation follows the file as it was written"
    )
