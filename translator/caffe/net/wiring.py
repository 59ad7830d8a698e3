"""Filtering a net's layers by its state, and resolving each bottom to the layer that produces it."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from translator.caffe.files import schema
from translator.caffe.files.prototxt import CaffeLayer
from translator.caffe.files.schema import Message
from translator.common.errors import TranslationError
from translator.request import unknown_name_error


@dataclass(frozen=True)
class NetState:
    """Caffe's NetState: what a layer's include and exclude rules are matched against."""

    phase: str
    stages: frozenset[str]
    level: int

    def meets_rule(self, rule: Message) -> bool:
        return (
            (not rule.HasField("phase") or schema.enum_name(rule, "phase") == self.phase)
            and (not rule.HasField("min_level") or self.level >= rule.min_level)
            and (not rule.HasField("max_level") or self.level <= rule.max_level)
            and self.stages.issuperset(rule.stage)
            and self.stages.isdisjoint(rule.not_stage)
        )

    def includes(self, layer: CaffeLayer) -> bool:
        if layer.spec.include and layer.spec.exclude:
            raise TranslationError(f"layer {layer.name!r} has both include and exclude rules. Keep one kind")
        if layer.only_in_phase not in (None, self.phase):
            return False
        if layer.spec.include:
            return any(map(self.meets_rule, layer.spec.include))
        return not any(map(self.meets_rule, layer.spec.exclude))


@dataclass(frozen=True)
class Blob:
    """One version of a blob: an in-place layer makes a new one under the old name."""

    producer: CaffeLayer
    index: int

    @property
    def name(self) -> str:
        return self.producer.spec.top[self.index]


def tops_of(layer: CaffeLayer) -> list[Blob]:
    return [Blob(layer, index) for index in range(len(layer.spec.top))]


class Wiring:
    """The layers of a net in one state, and the blobs that connect them.

    `borrowed` are layers of the other phase, which are kept although the state excludes them.
    """

    def __init__(self, layers: Sequence[CaffeLayer], state: NetState, borrowed: Collection[CaffeLayer] = ()) -> None:
        self.state = state
        self.layers = [layer for layer in layers if state.includes(layer) or layer in borrowed]
        self.latest: dict[str, Blob] = {}
        """The last version of each blob, by name."""
        self._layers_by_name = {layer.name: layer for layer in self.layers}
        self._bottoms: dict[CaffeLayer, list[Blob | None]] = {}
        # SystemML also lets a bottom name a layer, for that layer's first top.
        first_tops: dict[str, Blob] = {}
        for layer in self.layers:
            self._bottoms[layer] = [self.latest.get(name, first_tops.get(name)) for name in layer.spec.bottom]
            if layer.spec.top:
                first_tops[layer.name] = Blob(layer, 0)
            self.latest |= {top.name: top for top in tops_of(layer)}

    def bottoms_of(self, layer: CaffeLayer) -> list[Blob]:
        for name, blob in zip(layer.spec.bottom, self._bottoms[layer], strict=True):
            if blob is None:
                raise TranslationError(
                    f"layer {layer.name!r} reads {name!r}, which no earlier layer writes in the {self.state.phase} "
                    "phase. Declare it as an input, or check the name, --stage and --level"
                )
        return self.written_bottoms_of(layer)

    def written_bottoms_of(self, layer: CaffeLayer) -> list[Blob]:
        """Return the bottoms that an earlier layer writes, for a layer that may never run."""
        return list(filter(None, self._bottoms[layer]))

    def has_name(self, name: str) -> bool:
        return name in self.latest or name in self._layers_by_name

    def find_blob(self, name: str) -> Blob:
        """Return the last blob of that name, or else the only top of the layer of that name."""
        if not self.has_name(name):
            raise unknown_name_error("--outputs", name, list(self._layers_by_name | self.latest))
        if name in self.latest:
            return self.latest[name]
        layer = self._layers_by_name[name]
        if len(layer.spec.top) != 1:
            raise TranslationError(f"--outputs names {name!r}, whose tops are {list(layer.spec.top)}. Name a blob")
        return Blob(layer, 0)

    def find_outputs(self) -> dict[str, Blob]:
        """Return Caffe's outputs: the blobs that no layer reads, sorted by name. Inputs and labels are left out."""
        read = {blob for blobs in self._bottoms.values() for blob in blobs}
        unread = {name: blob for name, blob in sorted(self.latest.items()) if blob not in read}
        return {name: blob for name, blob in unread.items() if blob.producer.spec.bottom}

    def find_ancestors(self, outputs: Sequence[Blob]) -> set[Blob]:
        """Return `outputs` and every blob that they depend on."""
        needed = set(outputs)
        for layer in reversed(self.layers):
            if not needed.isdisjoint(tops_of(layer)):
                needed.update(self.bottoms_of(layer))
        return needed
