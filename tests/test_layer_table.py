from pathlib import Path

from translator import layer_table


def test_the_manual_s_table_is_current():
    """If not: python -m translator.layer_table > docs/layers.md"""
    assert (Path(__file__).parents[1] / "docs/layers.md").read_text("utf-8") == layer_table.text()
