"""Finds each layer's arrays in a weights file, which has the classic HDF5 layout or that of a .keras archive."""

import functools
import hashlib
import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import replace

from translator.common import limits
from translator.common.errors import TranslationError, about
from translator.common.hdf5 import Group
from translator.common.stored_arrays import StoredArray
from translator.keras.config.network import INPUT, KerasLayer, Network, Slot
from translator.keras.config.origins import snake_case
from translator.keras.files.saved_optimizer import ListedVariables, SavedOptimizer
from translator.keras.files.vocabularies import IDF_WEIGHTS, LOOKUP_LAYERS

Slots = Mapping[KerasLayer, list[Slot]]
"""The arrays that each supported layer expects."""
Assignment = dict[KerasLayer, list[StoredArray]]

OTHER_MODEL = "Give the weights that were saved from this architecture"
LAYER_LISTS = ("layers", "_layers", "_layer_checkpoint_dependencies", "_operations")
"""The attributes in which the versions of Keras keep a model's layers."""


class WeightStore:
    """The weights of a file. This base class stands for none at all, and is false."""

    is_classic = False
    names_attributes = False
    """Whether it names a sub-layer by its attribute, and not by its layer name."""

    @property
    def has_tensorflow_names(self) -> bool:
        return False

    @property
    def weight_names(self) -> Mapping[StoredArray, str]:
        """The name that each array's variable had in Keras, if the file keeps those."""
        return {}

    @property
    def duplicates(self) -> Mapping[StoredArray, list[StoredArray]]:
        """For an assigned array, the other places at which the file has the same weight. Ask after `assign`."""
        return {}

    def is_optimizer_state(self, path: str) -> bool:
        """Whether this group or array of the HDF5 file is an optimizer's."""
        return path.lstrip("/").partition("/")[0] == "optimizer_weights"

    def __bool__(self) -> bool:
        return type(self) is not WeightStore

    def drop(self, names: Collection[str]) -> list[str]:
        """Forget the top-level layers of these names, where the file goes by name, and return those that it had."""
        return []

    def assign(self, network: Network, slots: Slots, notes: list[str]) -> Assignment:
        """Return each layer's stored arrays, in the order of its slots. Warnings go to `notes`."""
        return {}

    def find_vocabularies(self, network: Network) -> Assignment:
        """Return what is stored for each lookup layer, under the names that `vocabularies` lists."""
        return {}

    def find_optimizer(self) -> SavedOptimizer | None:
        """Return the variables of the optimizer that was saved with the weights. Ask after `assign`."""
        return None

    def list_trainable(self) -> list[StoredArray] | None:
        """Return the model's trainable weights in Keras's order, if the file lists them. Ask after `assign`."""
        return None

    def path_within(self, layer: KerasLayer, array: StoredArray) -> str:
        """Return the path from an opaque layer to an array that was assigned to it, such as "dense/kernel"."""
        name = f"/{array.name}".removesuffix(":0")
        _, scope, inner = name.rpartition(f"/{layer.name}/")
        if not scope:  # tf.keras leaves the outer layers out of the names in a Sequential sub-layer
            inner = name.removeprefix("//model_weights/").lstrip("/")
            return inner.partition("/")[2] if self.is_classic else inner
        # TensorFlow 1 numbers a scope that its graph already has.
        return re.sub(rf"^{re.escape(layer.name)}_\d+/", "", inner)


def digest_of(*arrays: StoredArray) -> bytes:
    """Hash the shapes and values, to recognise a weight that lies elsewhere under another name."""
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(repr(array.shape).encode() + array.read().tobytes())
    return digest.digest()


def open_weight_store(root: Group, whole_file: Group | None = None) -> WeightStore:
    """Return the store for a file's layout. It lists its arrays lazily, so that a refusal need not wait for that."""
    if _read_name_list(root, "layer_names") is not None:
        return ClassicStore(root, whole_file or root)
    if root.text("nb_layers") is not None:
        raise TranslationError("these weights are from Keras 0, which names no layers. Load and save them with Keras 1")
    return ArchiveStore(root.walk) if "vars" in root.names() or root.group("layers") else WeightStore()


def _read_name_list(group: Group, attribute: str) -> list[str] | None:
    """Read a list that Keras splits into <attribute>0, <attribute>1 and so on when it is long."""
    chunks = itertools.takewhile(bool, (group.texts(f"{attribute}{i}") for i in itertools.count()))
    names = [name for chunk in chunks for name in chunk or []] or group.texts(attribute)
    if twice := [name for name, count in Counter(names).items() if count > 1]:
        raise TranslationError(f"{attribute} lists {twice[0]!r:.80} twice, so the file is damaged. Save it again")
    return names


def _read_listed_arrays(group: Group | None, whole_file: Group) -> list[StoredArray]:
    """Some versions start a name with a slash, which puts its array at the file's root."""
    lacking = TranslationError("the file lacks arrays that it lists. Copy or save it again")
    if not group:
        raise lacking
    arrays = []
    for name in _read_name_list(group, "weight_names") or []:
        array = group.find(name)
        if not array and name.startswith("/"):
            array = whole_file.find(name)
        if not isinstance(array, StoredArray):
            raise lacking
        arrays.append(array)
    return arrays


class ClassicStore(WeightStore):
    """The layout of .h5 files: a group for each top-level layer, in which a nested model's arrays are one flat list."""

    is_classic = True

    def __init__(self, root: Group, whole_file: Group) -> None:
        self._root = root
        self._whole_file = whole_file
        self._listings: dict[KerasLayer, list[list[StoredArray]]] = defaultdict(list)

    @functools.cached_property
    def _arrays(self) -> dict[str, list[StoredArray]]:
        return {layer: self._read_layer_arrays(layer) for layer in _read_name_list(self._root, "layer_names") or []}

    def _read_layer_arrays(self, layer: str) -> list[StoredArray]:
        with about(f"layer {layer!r}"):
            return _read_listed_arrays(self._root.group(layer), self._whole_file)

    @functools.cached_property
    def weight_names(self) -> Mapping[StoredArray, str]:
        return {
            array: array.name.removeprefix("/model_weights").removeprefix(f"/{layer}/")
            for layer, arrays in self._arrays.items()
            for array in arrays
        }

    def find_optimizer(self) -> SavedOptimizer | None:
        group = self._whole_file.group("optimizer_weights")
        with about("optimizer_weights"):
            arrays = _read_listed_arrays(group, self._whole_file) if group else []
        return ListedVariables.from_classic(arrays) if arrays else None

    @property
    def has_tensorflow_names(self) -> bool:
        return any(array.name.endswith(":0") for arrays in self._arrays.values() for array in arrays)

    def drop(self, names: Collection[str]) -> list[str]:
        return [name for name in names if self._arrays.pop(name, None)]

    def assign(self, network: Network, slots: Slots, notes: list[str]) -> Assignment:
        self._listings.clear()
        for layer, arrays in self._match_top_level_layers(network, slots, notes).items():
            if layer.nested:
                for inner, own in _split_nested_model(layer, arrays, slots).items():
                    self._listings[inner].append(own)
            else:
                self._listings[layer].append(_in_slot_order(layer, arrays, slots))
        # A layer that several models share is listed for each. As in Keras, the last listing counts.
        return {layer: listings[-1] for layer, listings in self._listings.items()}

    @property
    def duplicates(self) -> Mapping[StoredArray, list[StoredArray]]:
        places = (each for listings in self._listings.values() for each in zip(*listings, strict=False))
        return {last: earlier for *earlier, last in places if earlier}

    def _match_top_level_layers(self, network: Network, slots: Slots, notes: list[str]) -> Assignment:
        stored = {name: arrays for name, arrays in self._arrays.items() if arrays}
        layers = {layer.name: layer for layer in network.layers}
        weighted = [layer for layer in network.layers if _full_weight_order(layer, slots)]
        if stored.keys() <= layers.keys() and all(layer.name in stored for layer in weighted):
            return {layers[name]: arrays for name, arrays in stored.items()}
        # Keras itself pairs by position, and published weight files rely on that.
        if len(stored) != len(weighted):
            missing = [layer.name for layer in weighted if layer.name not in stored]
            raise TranslationError(
                f"{len(weighted)} layers have weights, but the file has them for {len(stored)}: it lacks {missing[:5]} "
                f"and adds {[name for name in stored if name not in layers][:5]}. {OTHER_MODEL}"
            )
        notes.append(
            "The weights have other layer names than the architecture, so they are paired in order, as Keras does"
        )
        return dict(zip(weighted, stored.values(), strict=True))


def _full_weight_order(layer: KerasLayer, slots: Slots) -> list[tuple[KerasLayer, int]]:
    """List the (layer, position) of each array below `layer` in Keras's order, which has the trainable ones first."""
    return _weight_order(layer, slots, trainable=True) + _weight_order(layer, slots, trainable=False)


def _weight_order(layer: KerasLayer, slots: Slots, trainable: bool) -> list[tuple[KerasLayer, int]]:
    """List the (layer, position) of the trainable or the other arrays below `layer`, in Keras's order."""
    if not layer.nested:
        own = slots.get(layer, [])
        trains = [slot.learned and not slot.frozen and layer.trainable for slot in own]
        return [(layer, position) for position, flag in enumerate(trains) if flag == trainable]
    if trainable and not layer.trainable:
        return []
    flags = [trainable] if layer.trainable else [True, False]  # a frozen model lists all its arrays as not trainable
    order = []
    for flag in flags:
        for child in layer.nested.layers:
            order += _weight_order(child, slots, flag)
    return order


def _in_slot_order(layer: KerasLayer, arrays: list[StoredArray], slots: Slots) -> list[StoredArray]:
    """Undo what freezing one of a layer's inner layers, such as a cell, does to the order of its arrays."""
    own = slots.get(layer, [])
    if len(own) != len(arrays) or not any(slot.frozen for slot in own):
        return arrays
    positions = [position for _, position in _full_weight_order(layer, slots)]
    return _in_order(dict(zip(positions, arrays, strict=True)))


def _split_by_path(
    model: KerasLayer, arrays: list[StoredArray], counts: Mapping[KerasLayer, int], opaque: list[KerasLayer]
) -> Assignment:
    """Split the arrays of a nested model that has custom layers.

    Which of a custom layer's arrays train is not recorded, so only their names can place them.
    """
    layers = list(dict.fromkeys([*counts, *opaque]))
    owners = [_outermost_named(array.name, layers) for array in arrays]
    # A Sequential sub-layer's arrays may lack the custom layer's name, but lie among its other arrays.
    named = [(position, owner) for position, owner in enumerate(owners) if owner]
    for (start, first), (stop, second) in itertools.pairwise(named):
        if first is second and first.is_opaque:
            owners[start:stop] = [first] * (stop - start)
    short = [layer for layer in opaque if owners.count(layer) < counts.get(layer, 0)] or opaque
    assignment: Assignment = {layer: [] for layer in layers}
    for array, owner in zip(arrays, owners, strict=True):
        if owner or len(short) == 1:  # the only one that lacks any takes what the others leave
            assignment[owner or short[0]].append(array)
    is_complete = all(len(assignment[layer]) == count for layer, count in counts.items() if layer not in opaque)
    if not is_complete or sum(map(len, assignment.values())) != len(arrays):
        raise TranslationError(
            f"layer {model.name!r}: the names of its arrays do not show which belong to {opaque[0].name!r}. "
            "Check the plug-in's weights, or save the model as .keras"
        )
    return assignment


def _outermost_named(path: str, layers: list[KerasLayer]) -> KerasLayer | None:
    """Return the layer whose name comes first in an array's path. A later one may be a sub-layer's."""
    named = [layer for layer in layers if f"/{layer.name}/" in path]
    return min(named, key=lambda layer: path.index(f"/{layer.name}/"), default=None)


def _split_nested_model(model: KerasLayer, arrays: list[StoredArray], slots: Slots) -> Assignment:
    """Split a nested model's flat list of arrays among its layers."""
    order = list(dict.fromkeys(_full_weight_order(model, slots)))
    counts = Counter(layer for layer, _ in order)
    opaque = [layer for layer in dict.fromkeys(model.leaves()) if layer.is_opaque]
    if opaque and (len(order) != len(arrays) or not counts.keys().isdisjoint(opaque)):
        return _split_by_path(model, arrays, counts, opaque)
    # The order depends on `trainable` flags that old files leave out, so names decide where they are unambiguous.
    by_name = defaultdict(list)
    for array in arrays:
        by_name[array.name.split("/")[-2]].append(array)
    names_are_unique = len({layer.name for layer in counts}) == len(counts)
    if names_are_unique and all(len(by_name[layer.name]) == count for layer, count in counts.items()):
        return {layer: by_name[layer.name] for layer in counts}
    if len(order) != len(arrays):
        raise TranslationError(
            f"layer {model.name!r}: it has {len(order)} arrays, but {len(arrays)} are stored. {OTHER_MODEL}"
        )
    by_position: dict[KerasLayer, dict[int, StoredArray]] = defaultdict(dict)
    for (layer, position), array in zip(order, arrays, strict=True):
        by_position[layer][position] = array
    return {layer: _in_order(own) for layer, own in by_position.items()}


def _in_order(numbered: Mapping[int, StoredArray]) -> list[StoredArray]:
    return [numbered[number] for number in sorted(numbered)]


class ArchiveStore(WeightStore):
    """The layout of .keras files: layers/<class in snake case>[_n]/vars/<i>, where n only orders those of one class."""

    names_attributes = True

    def __init__(self, walk: Callable[[], Iterable[tuple[str, Group | StoredArray]]]) -> None:
        self._walk = walk
        self.assets: Mapping[str, StoredArray] = {}
        """The vocabulary files beside the weights, by their layer's group."""
        self._paths_within: dict[StoredArray, str] = {}

    @functools.cached_property
    def _nodes(self) -> list[tuple[list[str], Group | StoredArray]]:
        # Some versions wrote Windows paths.
        return [(path.replace("\\", "/").split("/", limits.NESTING), node) for path, node in self._walk()]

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
        groups = {}
        for layer, path in self._locate_layers(network, "", set()):
            if layer.is_opaque:
                groups[layer] = self._groups_below(path)
            else:
                groups[layer] = self._groups_of_layer(path, slots.get(layer))
            for group in groups[layer]:
                for number, array in self._arrays.get(group, {}).items():
                    self._paths_within[array] = f"{group}/{number}".removeprefix(f"{path}/")
        if groups.keys() <= slots.keys():  # an unsupported layer may own any array
            used = set().union(*groups.values())
            unused = (path for path in self._arrays if path.startswith(LAYER_LISTS) and path not in used)
            # A nested model that was compiled, as a GAN's discriminator is, keeps its own optimizer and metrics.
            spare = [path for path in unused if self._attributes_on(path).isdisjoint(("optimizer", "metrics"))]
            if spare:
                raise TranslationError(
                    f"the file has weights for {spare[:5]}, which the architecture lacks. {OTHER_MODEL}"
                )
        return {
            layer: [array for path in paths for array in _in_order(self._arrays.get(path, {}))]
            for layer, paths in groups.items()
        }

    def path_within(self, layer: KerasLayer, array: StoredArray) -> str:
        return self._paths_within[array]

    def find_optimizer(self) -> SavedOptimizer | None:
        numbered = self._arrays.get("optimizer/inner_optimizer") or self._arrays.get("optimizer")
        return ListedVariables(_in_order(numbered)) if numbered else None

    def is_optimizer_state(self, path: str) -> bool:
        return "optimizer" in self._attributes_on(path)

    def _attributes_on(self, path: str) -> set[str]:
        """Return the names on a path, but for those of a container's members, which are their classes."""
        parts = ["", *path.replace("\\", "/").split("/")]
        return {name for parent, name in itertools.pairwise(parts) if parent not in LAYER_LISTS}

    def find_vocabularies(self, network: Network) -> Assignment:
        if not any(layer.kind in LOOKUP_LAYERS for layer in network.leaves()):
            return {}
        idf_weights = {
            "/".join(parts[:-2]): replace(node, name=IDF_WEIGHTS)
            for parts, node in self._nodes
            if isinstance(node, StoredArray) and parts[-2:] == ["vars", IDF_WEIGHTS]
        }
        return {
            layer: [arrays[path] for arrays in (self.assets, idf_weights) if path in arrays]
            for layer, path in self._locate_layers(network, "", set())
            if layer.kind in LOOKUP_LAYERS
        }

    def _groups_below(self, path: str) -> list[str]:
        inner = (group for name in self._children.get(path, ()) for group in self._groups_below(f"{path}/{name}"))
        return sorted([path, *inner] if path in self._arrays else inner)

    def _groups_of_layer(self, path: str, slots: list[Slot] | None) -> list[str]:
        """Return the groups that hold a layer's arrays, in their order."""
        inner_paths = list(dict.fromkeys(slot.path for slot in slots or [])) or [""]
        return [self._inner_group(path, inner) if inner else path for inner in inner_paths]

    def _inner_group(self, path: str, inner: str) -> str:
        """Return the group of an inner layer, before whose name some versions put an underscore."""
        plain = f"{path}/{inner}"
        underscored = f"{path}/_{inner}"
        return underscored if plain not in self._arrays and underscored in self._arrays else plain

    def _names_by_class(self, container: str) -> dict[str, Iterator[str]]:
        """Return the names in a container by their stem, in the order of their numbers: dense, dense_1, dense_2."""
        numbered = defaultdict(list)
        for name in self._children.get(container, ()):
            stem, _, number = name.rpartition("_")
            if _is_number(number):
                numbered[stem].append((int(number), name))
            else:
                numbered[name].append((0, name))
        return {stem: iter([name for _, name in sorted(names)]) for stem, names in numbered.items()}

    def _locate_layers(self, network: Network, prefix: str, seen: set[KerasLayer]) -> Iterator[tuple[KerasLayer, str]]:
        """Yield each leaf layer with its group. A layer that two models share is stored only where it comes first."""
        container = next((prefix + name for name in LAYER_LISTS if prefix + name in self._children), "")
        unused_names = self._names_by_class(container) if container else {}
        for layer in network.layers:
            if layer in seen or layer.kind == INPUT:
                continue
            seen.add(layer)
            name = next(unused_names.get(snake_case(layer.saved_class), iter(())), "missing")
            yield from self._locate_layer(layer, f"{container}/{name}", seen)

    def _locate_layer(self, layer: KerasLayer, path: str, seen: set[KerasLayer]) -> Iterator[tuple[KerasLayer, str]]:
        if not layer.nested:
            yield layer, path
            return
        inner = layer.nested.wrapped
        if not inner:
            yield from self._locate_layers(layer.nested, f"{path}/", seen)
        elif inner not in seen:
            seen.add(inner)
            yield from self._locate_layer(inner, f"{path}/layer", seen)


def _is_number(text: str) -> bool:
    return text.isdecimal() and len(text) < 10
