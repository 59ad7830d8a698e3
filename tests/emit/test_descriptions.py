"""What the README, the script's docstring and the command's summary say of the inputs and outputs."""

from tests.support.keras_oracle import keras
from translator import translate


def test_a_type_is_shown_unless_it_is_float():
    ids = keras.Input((12,), dtype="int32", name="ids")
    scores = keras.layers.Embedding(5, 3, name="scores")(ids)
    best = keras.layers.Identity(name="best")(keras.ops.argmax(scores, axis=-1))
    keep = keras.Input((2,), dtype="bool", name="keep")
    translation = translate(keras.Model([ids, keep], [scores, best, keras.layers.Identity(name="kept")(keep)]), "out")
    readme = (translation.folder / "README.md").read_text().splitlines()
    script = (translation.folder / "model.py").read_text().splitlines()
    for role, name, description in [
        ("Input", "ids", "(N, 12), integer"),
        ("Input", "keep", "(N, 2), boolean"),
        ("Output", "scores", "(N, 12, 3)"),
        ("Output", "best", "(N, 12), integer"),
    ]:
        assert f"- {role} `{name}`: {description}" in readme
        assert f"{role:8}{name} {description}" in script
        assert f"  {role.lower():8}{name} {description}" in translation.summary.splitlines()
