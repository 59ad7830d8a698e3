import sys
from pathlib import Path

import nnlib
from translator import function_reference


def test_the_manual_s_reference_is_current():
    """If not: python -m translator.function_reference > docs/functions.md"""
    assert (Path(__file__).parents[1] / "docs/functions.md").read_text("utf-8") == function_reference.format_page()


def test_each_title_is_for_a_module_that_exists():
    assert function_reference.TITLES.keys() <= sys.modules.keys()


def test_each_public_function_has_an_entry():
    page = function_reference.format_page()
    assert [name for name in nnlib.layers.__all__ if f"\n{name}(" not in page] == []
