"""Which layers a net has in a given state, and which blob each name means where."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from translator.caffe.files import schema
from translator.caffe.files.prototxt import CaffeLayer
from translator.caffe.files.schema import Message
from translator.common.errors import TranslationError
from translator.request import unknown_name


@dataclass(frozen=True)
class NetState:
    phase: str
    stages: frozenset[str]
    level: int

    def meets(self, rule: Message) -> bool:
        return (
            (not rule.HasField("phase") or schema.enum_name(rule, "phase") == self.phase)
            and (not rule.HasField("min_level") or self.level >= rule.min_level)
            and (not rule.HasField("max_level") or self.level <= rule.max_level)
            and self.stages.issuperset(rule.stage)
            and self.stages.isdisjoint(rule.not_stage)
        )

    def keeps(self, layer: CaffeLayer) -> bool:
        if layer.spec.include and layer.spec.exclude:
            raise TranslationError(f"layer {layer.name!r} has both include and exclude rules. Keep one kind")
        return layer.only_in in (None, self.phase) and (
            any(map(self.meets, layer.spec.include))
            if layer.spec.include
            else not any(map(self.meets, layer.spec.exclude))
        )


@dataclass(frozen=True)
class Blob:
    """One version of a blob: an in-place layer makes a new one under the old name."""

    writer: CaffeLayer
    index: int

    @property
    def name(self) -> str:
        return self.writer.spec.top[self.index]


class Wiring:
    def __init__(self, layers: Sequence[CaffeLayer], state: NetState, borrowed: Collection[CaffeLayer] = ()) -> None:
        self.state = state
        self.layers = [layer for layer in layers if state.keeps(layer) or layer in borrowed]
        # SystemML also lets a bottom name a layer, for that layer's first top.
        first_tops: dict[str, Blob] = {}
        self.latest: dict[str, Blob] = {}
        self._by_name = {layer.name: layer for layer in self.layers}
        self._bottoms: dict[CaffeLayer, list[Blob | None]] = {}
        for layer in self.layers:
            self._bottoms[layer] = [self.latest.get(name, first_tops.get(name)) for name in layer.spec.bottom]
            first_tops |= {layer.name: Blob(layer, 0)} if layer.spec.top else {}
            self.latest |= {name: Blob(layer, index) for index, name in enumerate(layer.spec.top)}

    def bottoms(self, layer: CaffeLayer) -> list[Blob]:
        for name, blob in zip(layer.spec.bottom, self._bottoms[layer], strict=True):
            if blob is None:
                raise TranslationError(
                    f"layer {layer.name!r} reads {name!r}, which no earlier layer writes in the {self.state.phase} "
                    "phase. Declare it as an input, or check the name, --stage and --level"
                )
        return list(filter(None, self._bottoms[layer]))

    def has(self, name: str) -> bool:
        return name in self.latest or name in self._by_name

    def named(self, name: str) -> Blob:
        """A blob's name wins over a layer's."""
        if not self.has(name):
            raise unknown_name("--outputs", name, list(self._by_name | self.latest))
        if name in self.latest:
            return self.latest[name]
        if len(tops := self._by_name[name].spec.top) != 1:
            raise TranslationError(f"--outputs names {name!r}, whose tops are {list(tops)}. Name a blob")
        return Blob(self._by_name[name], 0)

    def unread(self) -> dict[str, Blob]:
        """Caffe's outputs: the blobs that nobody reads, sorted by name. Unread inputs, such as labels, are left out."""
        read = {blob for blobs in self._bottoms.values() for blob in blobs}
        blobs = {name: blob for name, blob in sorted(self.latest.items()) if blob not in read}
        return {name: blob for name, blob in blobs.items() if blob.writer.spec.bottom}

    def needed_for(self, outputs: Sequence[Blob]) -> set[Blob]:
        needed = set(outputs)
        for layer in reversed(self.layers):
            if any(Blob(layer, index) in needed for index in range(len(layer.spec.top))):
                needed.update(self.bottoms(layer))
        return needed
