"""Connectionist temporal classification (CTC): labels that are not aligned with the steps. x: (N, T, classes).

One class is the `blank`, which stands for no label: 0 as in Keras 3, or -1 for the last, as in `ctc_batch_cost`.
"""

import numpy as np

from nnlib.common.arrays import Array, namespace, on_host, to_indices
from nnlib.layers.distributions import log_softmax
from nnlib.layers.loss_terms import reduce_terms, reduction_divisor

_EPSILON = 1e-7


def read_transcripts(transcripts: Array, steps: int | None, classes: int, blank: int) -> tuple[Array, Array]:
    """Return the labels with a blank before, between and behind them, and the number of labels of each sample.

    A transcript is padded at its end with blanks or with -1. Raise ValueError for one that no path can give.
    """
    if not -classes <= blank < classes:
        raise ValueError(f"blank is {blank}, but there are {classes} classes")
    blank %= classes
    rows = on_host(transcripts).reshape(len(transcripts), -1)
    labels = to_indices("a label", np.where(rows == -1, blank, rows), classes)
    is_label = labels != blank
    if (is_label[:, 1:] > is_label[:, :-1]).any():
        raise ValueError(f"a label follows the blank {blank} or -1, which can only pad the end. See the option blank")
    lengths = is_label.sum(1)
    needed = int((lengths + (is_label[:, 1:] & (labels[:, 1:] == labels[:, :-1])).sum(1)).max())
    if steps is not None and needed > steps:
        raise ValueError(f"a transcript needs {needed} steps, with a blank between equal labels, but there are {steps}")
    states = np.full((len(labels), 2 * int(lengths.max()) + 1), blank)
    states[:, 1::2] = labels[:, : lengths.max()]
    return states, lengths


def _sum_paths(emissions: Array, states: Array, first_state: Array) -> Array:
    """Return for each step and state the log-probability of all the paths that arrive there, before it emits."""
    count, steps, width = emissions.shape
    skips = np.full((count, width), -np.inf)
    skips[:, 2:][states[:, 2:] != states[:, :-2]] = 0  # over a blank, from one label to another
    offsets = np.arange(width) - first_state[:, None]
    arrivals = np.empty(emissions.shape)
    arrivals[:, 0] = np.where((offsets == 0) | (offsets == 1), 0, -np.inf)
    before = np.full((count, width + 2), -np.inf)
    for step in range(1, steps):
        before[:, 2:] = arrivals[:, step - 1] + emissions[:, step - 1]
        arrivals[:, step] = np.logaddexp(np.logaddexp(before[:, 2:], before[:, 1:-1]), before[:, :-2] + skips)
    return arrivals


class _Lattice:
    """All the paths that give a batch's transcripts, on the host and in float64."""

    def __init__(self, x: Array, transcripts: Array, blank: int, from_logits: bool) -> None:
        if x.ndim != 3 or len(transcripts) != len(x):
            raise ValueError(f"it takes (N, steps, classes) and N transcripts, not {x.shape} and {transcripts.shape}")
        scores = on_host(x).astype("float64")
        self.log_probabilities = log_softmax(scores if from_logits else np.log(scores + _EPSILON))
        self._states, self._lengths = read_transcripts(transcripts, x.shape[1], x.shape[2], blank)
        self._emissions = np.take_along_axis(self.log_probabilities, self._states[:, None], 2)
        self._forward = _sum_paths(self._emissions, self._states, 0 * self._lengths) + self._emissions
        from_end = 2 * self._lengths[:, None] - np.arange(self._states.shape[1])
        endings = np.where((from_end == 0) | (from_end == 1), self._forward[:, -1], -np.inf)
        self.log_likelihoods = np.logaddexp.reduce(endings, 1)

    def posteriors(self) -> Array:
        """Return the share of the paths that emit each class at each step."""
        last_state = self._states.shape[1] - 1 - 2 * self._lengths
        backward = _sum_paths(self._emissions[:, ::-1, ::-1], self._states[:, ::-1], last_state)[:, ::-1, ::-1]
        by_state = np.exp(self._forward + backward - self.log_likelihoods[:, None, None])
        by_class = np.zeros(self.log_probabilities.shape)
        samples = np.arange(len(by_class))
        for state, classes in enumerate(self._states.T):
            by_class[samples, :, classes] += by_state[:, :, state]
        return by_class


def ctc(x: Array, transcripts: Array, *, blank: int = 0, from_logits: bool = True, reduction: str = "mean") -> Array:
    """Return minus the log-probability of each sample's transcript, over all its alignments."""
    terms = -_Lattice(x, transcripts, blank, from_logits).log_likelihoods
    return reduce_terms(namespace(x).asarray(terms[:, None, None], x.dtype), reduction)


def ctc_backward(
    dout: Array, x: Array, transcripts: Array, *, blank: int = 0, from_logits: bool = True, reduction: str = "mean"
) -> Array:
    lattice = _Lattice(x, transcripts, blank, from_logits)
    dlogits = namespace(x).asarray(np.exp(lattice.log_probabilities) - lattice.posteriors(), x.dtype)
    return (dlogits if from_logits else dlogits / (x + _EPSILON)) * (dout / reduction_divisor(reduction, x[:, 0, 0]))


def ctc_greedy_decode(x: Array, *, blank: int = 0) -> Array:
    """Return the labels of the best class at each step, without repeats and blanks: (N, T) integers, padded with -1."""
    if x.ndim != 3 or not -x.shape[2] <= blank < x.shape[2]:
        raise ValueError(f"it takes (N, steps, classes) with a class {blank} as the blank, not {x.shape}")
    xp = namespace(x)
    best = x.argmax(2)
    is_kept = best != blank % x.shape[2]
    is_kept[:, 1:] &= best[:, 1:] != best[:, :-1]
    labels = xp.full(best.shape, -1, "int64")
    labels[xp.arange(best.shape[1]) < is_kept.sum(1, keepdims=True)] = best[is_kept]
    return labels
