"""The two ways in which Keras lays out weights, and which arrays belong to which layer in each."""

import functools
import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping

from translator.common import limits
from translator.common.errors import TranslationError, about
from translator.common.hdf5 import Group, StoredArray
from translator.keras.config.network import ALL_BELOW, INPUT, KerasLayer, Network, Slot

Slots = Mapping[KerasLayer, list[Slot]]
"""The arrays of each supported layer."""
Assignment = dict[KerasLayer, list[StoredArray]]

_OTHER_MODEL = "Give the weights that were saved from this architecture"


class Store:
    """No weights at all."""

    is_classic = False

    @property
    def has_tensorflow_names(self) -> bool:
        return False

    def __bool__(self) -> bool:
        return type(self) is not Store

    def drop(self, names: Collection[str]) -> list[str]:
        """Forget the top-level layers of these names, where the file goes by name, and return those that it had."""
        return []

    def assign(self, network: Network, slots: Slots, notes: list[str]) -> Assignment:
        return {}

    def arrays_of(self, network: Network, layer: KerasLayer) -> list[tuple[str, tuple[int, ...]]]:
        """Name, with their shapes, the arrays that seem to belong to a layer of an unknown class."""
        return []


def store_of(root: Group) -> Store:
    """A store looks at its arrays only when asked, so that an architecture is refused without that wait."""
    if _chunked(root, "layer_names") is not None:
        return ClassicStore(root)
    if root.text("nb_layers") is not None:
        raise TranslationError("these weights are from Keras 0, which names no layers. Load and save them with Keras 1")
    return ArchiveStore(root) if "vars" in root.names() or root.group("layers") else Store()


def _chunked(group: Group, attribute: str) -> list[str] | None:
    """Read a list that Keras splits into <attribute>0, <attribute>1 and so on when it is long."""
    chunks = itertools.takewhile(bool, (group.texts(f"{attribute}{i}") for i in itertools.count()))
    names = [name for chunk in chunks for name in chunk or []] or group.texts(attribute)
    if twice := [name for name, count in Counter(names).items() if count > 1]:
        raise TranslationError(f"{attribute} lists {twice[0]!r:.80} twice, so the file is damaged. Save it again")
    return names


class ClassicStore(Store):
    """A group per top-level layer, in which a nested model's arrays are one flat list."""

    is_classic = True

    def __init__(self, root: Group) -> None:
        self._root = root

    @functools.cached_property
    def _arrays(self) -> dict[str, list[StoredArray]]:
        return {layer: self._listed(layer) for layer in _chunked(self._root, "layer_names") or []}

    def _listed(self, layer: str) -> list[StoredArray]:
        with about(f"layer {layer!r}"):
            group = self._root.group(layer)
            arrays = [group.find(name) for name in _chunked(group, "weight_names") or []] if group else [None]
            if not all(isinstance(array, StoredArray) for array in arrays):
                raise TranslationError("the file lacks arrays that it lists. Copy or save it again")
        return [array for array in arrays if isinstance(array, StoredArray)]

    @property
    def has_tensorflow_names(self) -> bool:
        return any(array.name.endswith(":0") for arrays in self._arrays.values() for array in arrays)

    def drop(self, names: Collection[str]) -> list[str]:
        return [name for name in names if self._arrays.pop(name, None)]

    def assign(self, network: Network, slots: Slots, notes: list[str]) -> Assignment:
        assignment: Assignment = {}
        for layer, arrays in self._by_layer(network, slots, notes).items():
            assignment |= _shared_out(layer, arrays, slots) if layer.nested else {layer: arrays}
        return assignment

    def arrays_of(self, network: Network, layer: KerasLayer) -> list[tuple[str, tuple[int, ...]]]:
        everything = (array for arrays in self._arrays.values() for array in arrays)
        own = self._arrays.get(layer.name) or [array for array in everything if f"/{layer.name}/" in array.name]
        return [(array.name.rpartition(f"/{layer.name}/")[2].removesuffix(":0"), array.shape) for array in own]

    def _by_layer(self, network: Network, slots: Slots, notes: list[str]) -> Assignment:
        stored = {name: arrays for name, arrays in self._arrays.items() if arrays}
        layers = {layer.name: layer for layer in network.layers}
        weighted = [layer for layer in network.layers if _owners(layer, slots, True) + _owners(layer, slots, False)]
        if stored.keys() <= layers.keys() and all(layer.name in stored for layer in weighted):
            return {layers[name]: arrays for name, arrays in stored.items()}
        # Keras itself pairs by position, and published weight files rely on that.
        if len(stored) != len(weighted):
            missing = [layer.name for layer in weighted if layer.name not in stored]
            raise TranslationError(
                f"{len(weighted)} layers have weights, but the file has them for {len(stored)}: it lacks {missing[:5]} "
                f"and adds {[name for name in stored if name not in layers][:5]}. {_OTHER_MODEL}"
            )
        notes.append(
            "The weights have other layer names than the architecture, so they are paired in order, as Keras does"
        )
        return dict(zip(weighted, stored.values(), strict=True))


def _owners(layer: KerasLayer, slots: Slots, trainable: bool) -> list[tuple[KerasLayer, int]]:
    """List the (layer, position) of the trainable or the other arrays below `layer`, in Keras's order."""
    if not layer.nested:
        return [(layer, s.position) for s in slots.get(layer, []) if (s.learned and layer.trainable) == trainable]
    flags = [trainable] if layer.trainable else [] if trainable else [True, False]
    return [owner for flag in flags for child in layer.nested.layers for owner in _owners(child, slots, flag)]


def _by_path(
    model: KerasLayer, arrays: list[StoredArray], wanted: Mapping[KerasLayer, int], plugged: list[KerasLayer]
) -> Assignment:
    """Which of a custom layer's arrays train is not recorded, so only their names can place them."""
    named = {layer: [array for array in arrays if f"/{layer.name}/" in array.name] for layer in wanted}
    if len(unsure := [layer for layer in wanted if len(named[layer]) != wanted[layer]]) == 1 and unsure[0] in plugged:
        others = {array.name for layer in wanted if layer is not unsure[0] for array in named[layer]}
        named[unsure.pop()] = [array for array in arrays if array.name not in others]
    if unsure or sorted(a.name for own in named.values() for a in own) != sorted(array.name for array in arrays):
        raise TranslationError(
            f"layer {model.name!r}: the names of its arrays do not show which belong to {plugged[0].name!r}. "
            "Check the plug-in's weights, or save the model as .keras"
        )
    return named


def _shared_out(model: KerasLayer, arrays: list[StoredArray], slots: Slots) -> Assignment:
    owners = list(dict.fromkeys(_owners(model, slots, True) + _owners(model, slots, False)))
    # The order depends on `trainable` flags that old files leave out, so names decide where they are unambiguous.
    wanted = Counter(layer for layer, _ in owners)
    if plugged := [layer for layer in wanted if slots[layer][0].path == ALL_BELOW]:
        return _by_path(model, arrays, wanted, plugged)
    by_name = defaultdict(list)
    for array in arrays:
        by_name[array.name.split("/")[-2]].append(array)
    if len({layer.name for layer in wanted}) == len(wanted) and all(
        len(by_name[k.name]) == n for k, n in wanted.items()
    ):
        return {layer: by_name[layer.name] for layer in wanted}
    if len(owners) != len(arrays):
        raise TranslationError(
            f"layer {model.name!r}: it has {len(owners)} arrays, but {len(arrays)} are stored. {_OTHER_MODEL}"
        )
    assignment: Assignment = defaultdict(list)
    for (layer, _), array in sorted(zip(owners, arrays, strict=True), key=lambda pair: pair[0][1]):
        assignment[layer].append(array)
    return assignment


class ArchiveStore(Store):
    """layers/<class in snake case>[_n]/vars/<i>, where n only gives the order within a class."""

    _CONTAINERS = ("layers", "_layers", "_layer_checkpoint_dependencies", "_operations")

    def __init__(self, root: Group) -> None:
        self._root = root

    @functools.cached_property
    def _nodes(self) -> list[tuple[list[str], Group | StoredArray]]:
        # Some versions wrote Windows paths.
        return [(path.replace("\\", "/").split("/", limits.NESTING), node) for path, node in self._root.walk()]

    @functools.cached_property
    def _arrays(self) -> dict[str, dict[int, StoredArray]]:
        arrays: dict[str, dict[int, StoredArray]] = defaultdict(dict)
        for parts, node in self._nodes:
            if isinstance(node, StoredArray) and parts[-2:-1] == ["vars"] and _is_number(parts[-1]):
                arrays["/".join(parts[:-2])][int(parts[-1])] = node
        return dict(arrays)

    @functools.cached_property
    def _children(self) -> dict[str, set[str]]:
        children = defaultdict(set)
        for parts, _ in self._nodes:
            for depth, part in enumerate(parts):
                children["/".join(parts[:depth])].add(part)
        return dict(children)

    def assign(self, network: Network, slots: Slots, notes: list[str]) -> Assignment:
        groups = {layer: self._groups(path, slots.get(layer)) for layer, path in self._paths(network, "", set())}
        if not groups.keys() - slots.keys():
            used = set().union(*groups.values())
            if spare := [path for path in self._arrays if path.startswith(self._CONTAINERS) and path not in used]:
                raise TranslationError(
                    f"the file has weights for {spare[:5]}, which the architecture lacks. {_OTHER_MODEL}"
                )
        return {
            layer: [array for path in paths for _, array in sorted(self._arrays.get(path, {}).items())]
            for layer, paths in groups.items()
        }

    def arrays_of(self, network: Network, layer: KerasLayer) -> list[tuple[str, tuple[int, ...]]]:
        path = dict(self._paths(network, "", set()))[layer]
        return [
            (f"{group.removeprefix(path) or 'weight'}_{number}", array.shape)
            for group in self._below(path)
            for number, array in sorted(self._arrays[group].items())
        ]

    def _below(self, path: str) -> list[str]:
        inner = (group for name in self._children.get(path, ()) for group in self._below(f"{path}/{name}"))
        return sorted([path, *inner] if path in self._arrays else inner)

    def _groups(self, path: str, slots: list[Slot] | None) -> list[str]:
        """Return where a layer's arrays lie, in their order. Some versions put an underscore before an inner layer."""
        inner = dict.fromkeys(slot.path for slot in slots or []) or {"": None}
        if ALL_BELOW in inner:
            return self._below(path)
        spellings = [(f"{path}/{name}", f"{path}/_{name}") if name else (path,) for name in inner]
        return [next((each for each in options if each in self._arrays), options[0]) for options in spellings]

    def _paths(self, network: Network, prefix: str, seen: set[KerasLayer]) -> Iterator[tuple[KerasLayer, str]]:
        """A layer that two models share is stored only where it comes first."""
        container = next((prefix + name for name in self._CONTAINERS if prefix + name in self._children), "")
        numbered = defaultdict(list)
        for name in self._children.get(container, ()) if container else ():
            stem, _, number = name.rpartition("_")
            numbered[stem if _is_number(number) else name].append((int(number) if _is_number(number) else 0, name))
        queues = {stem: iter(sorted(groups)) for stem, groups in numbered.items()}
        for layer in network.layers:
            if layer in seen or layer.kind == INPUT:
                continue
            seen.add(layer)
            _, name = next(queues.get(_snake_case(layer.saved_class), iter(())), (0, "missing"))
            yield from self._placed(layer, f"{container}/{name}", seen)

    def _placed(self, layer: KerasLayer, path: str, seen: set[KerasLayer]) -> Iterator[tuple[KerasLayer, str]]:
        if not layer.nested:
            yield layer, path
        elif not (inner := layer.nested.wrapped):
            yield from self._paths(layer.nested, f"{path}/", seen)
        elif inner not in seen:
            seen.add(inner)
            yield from self._placed(inner, f"{path}/layer", seen)


def _is_number(text: str) -> bool:
    return text.isdecimal() and len(text) < 10


def _snake_case(class_name: str) -> str:
    """Conv2DTranspose is conv2d_transpose, and PReLU p_re_lu."""
    return re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=.)(?=[A-Z][a-z])", "_", class_name).lower()
