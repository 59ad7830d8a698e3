"""Loading an exported copy in Keras."""

from tests.support.compare import assert_close
from tests.support.keras_oracle import inputs_for
from translator import export


def assert_loads_alike(k, net, path, **options):
    """Export `out` like `path`, and return the model that Keras loads from the copy."""
    copy = export("out", f"copy-{path}", like=path, **options).folder
    model = k.models.load_model(copy, custom_objects=options.get("custom_objects"))
    (x,) = inputs_for(model)
    assert_close(net.predict(x), model(x))
    return model
