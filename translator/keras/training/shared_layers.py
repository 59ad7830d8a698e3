"""Finds the layers that a file lists twice: in a nested model, and again for a term of `add_loss` outside it.

That is the usual VAE, whose loss reads the encoder's own tensors. No file says that the two are one layer, and once
Keras has loaded them they are not. So their weights decide: HDF5 has them twice, and a zip only for the first.
"""

from collections import defaultdict
from collections.abc import Container, Hashable

from translator.keras.config.network import KerasLayer
from translator.keras.files.budget import Budget
from translator.keras.files.weight_stores import Assignment, digest_of


def _signature_of(layer: KerasLayer) -> Hashable:
    """Settings that are objects are left out, since a file may number them differently in each listing."""
    plain = frozenset((key, value) for key, value in layer.config.items() if isinstance(value, int | float | str))
    return layer.name, layer.kind, plain


class SharedLayers:
    def __init__(self, stored: Assignment, called: Container[KerasLayer], file_bytes: int) -> None:
        self._stored = dict(stored)
        self._budget = Budget(file_bytes)
        self._namesakes: dict[Hashable, list[KerasLayer]] = defaultdict(list)
        self._originals: dict[KerasLayer, KerasLayer] = {}
        for layer, arrays in stored.items():
            if arrays and layer in called:
                self._namesakes[_signature_of(layer)].append(layer)

    def find_original(self, layer: KerasLayer) -> KerasLayer:
        """Return the earlier layer of which `layer` is a second listing, or else itself."""
        namesakes = self._namesakes[_signature_of(layer)]
        if not self._stored.get(layer):
            return namesakes[0] if len(namesakes) == 1 else layer
        if len(namesakes) > 1 and layer not in self._originals:
            by_weights: dict[bytes, KerasLayer] = {}
            self._originals |= {each: by_weights.setdefault(self._digest(each), each) for each in namesakes}
        return self._originals.get(layer, layer)

    def _digest(self, layer: KerasLayer) -> bytes:
        self._budget.spend_on_stored(self._stored[layer])
        return digest_of(*self._stored[layer])
