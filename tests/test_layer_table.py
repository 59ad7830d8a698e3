import sys
from pathlib import Path

from translator import layer_table


def test_the_manual_s_table_is_current():
    """If not: python -m translator.layer_table > docs/layers.md"""
    assert (Path(__file__).parents[1] / "docs/layers.md").read_text("utf-8") == layer_table.format_page()


def test_each_title_is_for_a_module_that_exists():
    assert layer_table.TITLES.keys() <= sys.modules.keys()
