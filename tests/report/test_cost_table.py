from pathlib import Path

import pytest
from rich.cells import cell_len

from nnlib.common.escaping import printable
from tests.support.names import AWKWARD_NAMES, net_named
from translator.caffe.reader import read
from translator.report import cost_table
from translator.request import Request


def body(names):
    lines = cost_table.format_table(read(Request(Path(net_named(names))))).splitlines()
    first, last = (i for i, line in enumerate(lines) if set(line) == {"-"})
    return lines[first], lines[first + 1 : last]


def test_a_name_that_fits_keeps_to_its_line_and_its_column():
    names = [name for name in [*AWKWARD_NAMES, "\x1b[2Jcafe\u0301"] if cell_len(printable(name)) <= 44]
    rule, rows = body(names)
    assert len(rows) == len(names)
    assert all(row.isprintable() and cell_len(row) == len(rule) for row in rows)
    assert rows[names.index("卷积")].split() == ["卷积", "Scale", "(N,", "1)", "1", "1", "4", "B"]


def test_a_long_name_is_whole_and_widens_no_row():
    rule, (first, name, rest) = body(["x", "long/" * 40])
    assert name == "long/" * 40
    assert len(first) == len(rest) == len(rule) < 80


@pytest.mark.parametrize(
    ("number", "unit", "text"),
    [
        (0, "", "0"),
        (999, "B", "999 B"),
        (1000, "", "1.00 k"),
        (99_960, "B", "100 kB"),
        (999_500, "", "1.00 M"),
        (12_345_678, "B", "12.3 MB"),
        (10**19, "", "10,000 P"),
        (None, "B", "?"),
    ],
)
def test_amounts_have_three_digits(number, unit, text):
    assert cost_table.format_amount(number, unit) == text
