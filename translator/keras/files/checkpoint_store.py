"""Finds each layer's arrays in a TensorFlow checkpoint, by walking its graph of objects."""

import functools
from collections import defaultdict
from collections.abc import Iterator, Mapping

from translator.common.errors import TranslationError
from translator.common.stored_arrays import StoredArray
from translator.keras.config.network import INPUT, KerasLayer, Network, Slot
from translator.keras.files import saved_optimizer
from translator.keras.files.checkpoint import Checkpoint
from translator.keras.files.weight_stores import OTHER_MODEL, Assignment, Slots, WeightStore

_NO_WEIGHTS = {
    # Second references to a layer's variables
    "keras_api", "non_trainable_variables", "trainable_variables", "variables", "_non_trainable_variables",
    "_trainable_variables", "_variables",
    # The state of training, of random numbers, and of a stateful RNN
    "metrics", "optimizer", "seed_generator", "states", "_metrics", "_random_generator", "_rng", "_seed_generators",
    "_state_var", "_states",
}  # fmt: skip


class CheckpointStore(WeightStore):
    """The layout of checkpoints, in which each layer is an object whose attributes are its variables and inner layers.

    `objects` gives the number of each leaf layer's object. Without it, layers are paired in order, as TensorFlow does.
    """

    names_attributes = True

    def __init__(self, checkpoint: Checkpoint, objects: Mapping[KerasLayer, int] | None = None) -> None:
        self._nodes = checkpoint.objects
        self._objects = objects
        self._model = 0
        self._paths_within: dict[StoredArray, str] = {}
        if not self._nodes:
            raise TranslationError(
                "this checkpoint goes by the names of variables, as those of TensorFlow 1's tf.train.Saver do, and "
                "does not say which layer each belongs to. Where it was made, restore it and call "
                "model.save_weights('x.h5')"
            )

    def assign(self, network: Network, slots: Slots, notes: list[str]) -> Assignment:
        objects = self._locate_layers(network, slots, notes)
        assignment = {}
        for layer, node in objects.items():
            if layer.is_opaque:
                paths = {array: path for path, array in self._variables_below(node)}
                self._paths_within |= paths
                assignment[layer] = list(paths)
            elif layer in slots:
                assignment[layer] = self._arrays_for(node, slots[layer])
        return assignment

    def path_within(self, layer: KerasLayer, array: StoredArray) -> str:
        return self._paths_within.get(array, array.name)

    def find_optimizer(self) -> saved_optimizer.SavedOptimizer | None:
        return saved_optimizer.read_from_checkpoint(self._nodes, self._model)

    def list_trainable(self) -> list[StoredArray] | None:
        listing = self._nodes[self._model].children.get("trainable_variables")
        return None if listing is None else list(filter(None, saved_optimizer.list_variables(self._nodes, listing)))

    def _arrays_for(self, node: int, slots: list[Slot]) -> list[StoredArray]:
        paths = list(dict.fromkeys(slot.checkpoint_path or slot.path for slot in slots)) or [""]
        return [array for path in paths for array in self._own_variables(self._follow(node, path))]

    def _follow(self, node: int, path: str) -> int:
        """Return the inner layer at `path`. A step that is missing is left out: a cuDNN layer has no cell."""
        for name in filter(None, path.split("/")):
            children = self._nodes[node].children
            node = children.get(name, children.get(f"_{name}", node))
        return node

    def _children(self, node: int) -> dict[str, int]:
        return {name: child for name, child in self._nodes[node].children.items() if name not in _NO_WEIGHTS}

    def _own_variables(self, node: int) -> list[StoredArray]:
        """Return an object's variables in the order in which it made them. One may have several names."""
        arrays = (self._nodes[child].array for child in dict.fromkeys(self._children(node).values()))
        return [array for array in arrays if array]

    def _variables_below(self, root: int) -> Iterator[tuple[str, StoredArray]]:
        """Yield an object's own variables and then those of the objects in it, by name, each with its path."""
        seen = {root}
        pending = [("", root)]
        while pending:
            prefix, node = pending.pop()
            inner = []
            for name, child in self._children(node).items():
                if child not in seen:
                    seen.add(child)
                    if array := self._nodes[child].array:
                        yield prefix + name, array
                    else:
                        inner.append((f"{prefix[-200:]}{name}/", child))
            pending += sorted(inner, reverse=True)

    @functools.cached_property
    def _owners(self) -> set[int]:
        """The objects that have a variable anywhere below them."""
        parents = defaultdict(list)
        for node in range(len(self._nodes)):
            for child in self._children(node).values():
                parents[child].append(node)
        owners: set[int] = set()
        pending = [node for node, saved in enumerate(self._nodes) if saved.array]
        while pending:
            new_owners = set(parents[pending.pop()]) - owners
            owners |= new_owners
            pending += new_owners
        return owners

    def _locate_layers(self, network: Network, slots: Slots, notes: list[str]) -> Mapping[KerasLayer, int]:
        if self._objects is not None:
            return self._objects
        self._model = self._find_model(network, slots, notes)
        return dict(self._pair_layers(network, self._model, slots))

    def _find_model(self, network: Network, slots: Slots, notes: list[str]) -> int:
        """Return the model's object: the root, or after tf.train.Checkpoint(model=model) one of its children."""
        if self._layers_of(0):
            return 0
        models = {name: node for name, node in self._nodes[0].children.items() if self._layers_of(node)}
        if not models:
            raise TranslationError(
                f"it holds the objects {list(self._nodes[0].children)[:6]} and no Sequential or functional model, so "
                "nothing says which layer a variable belongs to. Give the checkpoint of this architecture, or "
                "translate a SavedModel by itself"
            )
        if len(models) == 1:
            return next(iter(models.values()))
        count = sum(_has_slots(layer, slots) for layer in network.layers)
        fitting = [name for name, node in models.items() if len(self._weighted_layers_of(node)) == count]
        if len(fitting) != 1:
            fitting = [name for name in fitting if name == network.name]
        if not fitting:
            raise TranslationError(
                f"it holds the models {list(models)[:6]}, and it is not clear which has this architecture. Make the "
                f"architecture's name, now {network.name!r}, that of the one that you mean, or save that one with "
                "model.save_weights"
            )
        notes.append(f"The checkpoint holds the models {list(models)[:6]}. The weights are those of {fitting[0]!r}")
        return models[fitting[0]]

    def _layers_of(self, model: int) -> list[int]:
        """Return all layers of a model in order, or nothing if this object is no Sequential or functional model."""
        children = self._nodes[model].children
        if "layer-0" in children:
            return _numbered(children, "layer-")
        # In Keras 3, a Sequential holds a functional model, which holds a list.
        operations = self._nodes[children.get("_functional", model)].children.get("_operations")
        return [] if operations is None else _numbered(self._nodes[operations].children, "")

    def _weighted_layers_of(self, model: int) -> list[int]:
        return [node for node in dict.fromkeys(self._layers_of(model)) if node in self._owners]

    def _pair_layers(self, network: Network, model: int, slots: Slots) -> Iterator[tuple[KerasLayer, int]]:
        """Yield the leaf layers of a network with their objects."""
        if network.wrapped:
            pairs = [(network.wrapped, self._follow(model, "layer"))]
        else:
            pairs = self._pair_direct_layers(network, model, slots)
        for layer, node in pairs:
            if layer.nested:
                yield from self._pair_layers(layer.nested, node, slots)
            else:
                yield layer, node

    def _pair_direct_layers(self, network: Network, model: int, slots: Slots) -> list[tuple[KerasLayer, int]]:
        weighted = [layer for layer in network.layers if _has_slots(layer, slots)]
        stored = self._weighted_layers_of(model)
        if len(weighted) == len(stored):
            return list(zip(weighted, stored, strict=True))
        # An unsupported layer may have weights too, so all layers are paired. Either side may lack the first input.
        nodes = list(dict.fromkeys(self._layers_of(model)))
        has_unsupported = any(each.is_opaque or each not in slots for each in network.leaves() if each.kind != INPUT)
        if has_unsupported and abs(len(nodes) - len(network.layers)) <= network.sequential:
            pairs = list(zip(reversed(network.layers), reversed(nodes), strict=False))
            if set(stored) <= {node for layer, node in pairs if layer.kind != INPUT}:
                return pairs
        raise TranslationError(
            f"{len(weighted)} layers have weights, such as {[layer.name for layer in weighted[:5]]}, but the "
            f"checkpoint has them for {len(stored)}. {OTHER_MODEL}"
        )


def _numbered(children: Mapping[str, int], prefix: str) -> list[int]:
    """Return the children that are named by a number, in its order. Keras 3's bare ops leave gaps."""
    names = [name for name in children if name.startswith(prefix) and name.removeprefix(prefix).isdecimal()]
    return [children[name] for name in sorted(names, key=lambda name: (len(name), name))]


def _has_slots(layer: KerasLayer, slots: Slots) -> bool:
    return any(slots.get(leaf) for leaf in layer.leaves())
