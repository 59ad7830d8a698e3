"""A functional model of the user's own class, such as one that overrides train_step."""

import pytest

from tests.support.compare import assert_names, refusal
from tests.support.keras_formats import assert_predicts_as, small_model
from tests.support.keras_oracle import both, edited, formats, saved
from translator import translate


def with_own_step(k, **attributes):
    class Trainer(k.Model):
        def train_step(self, data):
            return super().train_step(data)

    plain = small_model(k)
    return type("Trainer", (Trainer,), attributes)(plain.input, plain.output)


@both
@formats
@pytest.mark.parametrize("module", ["__main__", "my_package.models"])
def test_needs_no_code(k, path, module):
    model = with_own_step(k, __module__=module)
    assert_predicts_as(model, saved(model, path))
    (warning,) = translate(path, summary=True).warnings
    assert_names(warning, "'Trainer'", "overrides call", "train_step")


@both
def test_class_with_settings_of_its_own(k):
    path = edited(saved(with_own_step(k)), lambda config: config.update(temperature=2))
    assert_names(refusal(path), "'Trainer'", "code")
