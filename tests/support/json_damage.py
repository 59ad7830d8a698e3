"""Seeded damage to JSON."""

import json

ODD_VALUES = [
    None, True, 0, -1, 2, 2**31, 2**62, 0.5, 1e300, float("nan"), "", "x", [], [None], [1], [-1, 3], ["x"], [[1, 2]],
    [[1], [1, 2]], {}, {"a": 1}, {"class_name": "x", "config": {}}, {"class_name": 1, "module": 2, "config": 3},
]  # fmt: skip


def places(value):
    """Yield each (list or dict, index or key) in a JSON value, but for the many in initializers."""
    if not isinstance(value, dict | list):
        return
    for key in value if isinstance(value, dict) else range(len(value)):
        yield value, key
        if not str(key).endswith("initializer"):
            yield from places(value[key])


def damaged_json(text, rng):
    document = json.loads(text)
    everywhere = list(places(document))
    (holder, key), (other, other_key) = rng.choices(everywhere, k=2)
    if rng.random() < 0.25:
        del holder[key]
    else:
        misplaced = json.loads(json.dumps(other[other_key]))
        holder[key] = rng.choice([*ODD_VALUES, *[[holder[key]], [holder[key]] * 2, misplaced] * 3])
    return json.dumps(document)
