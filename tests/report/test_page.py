"""The page, as an HTML parser reads it."""

import math
import random
from dataclasses import dataclass, replace
from html.parser import HTMLParser
from pathlib import Path

import pytest

from nnlib.common.escaping import printable
from nnlib.common.tolerance import Comparison
from tests.support.caffe_oracle import data, layer, net_file
from tests.support.names import AWKWARD_NAMES, net_named
from translator.caffe.reader import read
from translator.report.costs import compute_costs
from translator.report.diagram import build_diagram
from translator.report.layer_entries import build_entries
from translator.report.page import render_page
from translator.request import Request
from translator.verify.findings import Findings

SETTINGS = {
    "Convolution": "convolution_param { num_output: 1 kernel_size: 3 pad: 1 }",
    "Pooling": "pooling_param { kernel_size: 1 }",
}


@dataclass
class Element:
    tag: str
    attributes: dict
    text: str = ""


class Page(HTMLParser):
    def __init__(self, model, findings=None):
        super().__init__()
        self.elements = []
        self._open = []
        self.feed(render_page(model, findings))
        assert not self._open
        self.by_id = {e.attributes["id"]: e for e in self.elements if "id" in e.attributes}

    def handle_starttag(self, tag, attrs):
        self.elements.append(Element(tag, dict(attrs)))
        if tag != "meta":
            self._open.append(self.elements[-1])

    def handle_endtag(self, tag):
        assert self._open.pop().tag == tag

    def handle_data(self, data):
        for element in self._open:
            element.text += data

    def having(self, name):
        return [e for e in self.elements if name in e.attributes.get("class", "").split()]


def model_of(*text):
    return read(Request(Path(net_file(data("l0", 1, 1, 4, 4), *text))))


def sequence(*kinds):
    return model_of(*(layer(kind, SETTINGS.get(kind, ""), f"l{i}", f"l{i + 1}") for i, kind in enumerate(kinds)))


def random_model(seed):
    rng = random.Random(seed)
    text = []
    for i in range(1, 90):
        kind = rng.choice(["Convolution", "Pooling", "BatchNorm", "ReLU", "Dropout", "Eltwise"])
        earlier = rng.randrange(max(i - 3 ** (1 + seed), 0), i)
        skip = f" l{earlier}" if kind == "Eltwise" else ""
        text.append(layer(kind, SETTINGS.get(kind, ""), f"l{max(i - rng.choice([1] * 9 + [2]), 0)}{skip}", f"l{i}"))
    return model_of(*text)


def parts_of(model):
    return build_diagram(model, build_entries(compute_costs(model), None))


@pytest.mark.parametrize("seed", range(4))
def test_each_layer_is_drawn_once_and_linked_with_its_row(seed):
    model = random_model(seed)
    page = Page(model)
    assert len(page.by_id) == sum("id" in e.attributes for e in page.elements)
    links = [e.attributes["href"] for e in page.elements if "href" in e.attributes]
    assert {link.removeprefix("#") for link in links} <= set(page.by_id)
    for number, own in enumerate(model.layers, 1):
        drawn = page.by_id[f"layer{number}"]
        assert (drawn.attributes["href"], drawn.text.split()[0]) == (f"#row{number}", own.name)
        assert page.by_id[f"row{number}"].text.startswith(f"{number}{own.name}{own.kind}(N, 1, 4, 4)")
        assert f"#layer{number}" in links
    assert len(page.having("output")) == len(model.graph.outputs)


@pytest.mark.parametrize("seed", range(4))
def test_the_picture_has_the_networks_connections_and_no_others(seed):
    model = random_model(seed)
    found = set()
    parts = parts_of(model)
    assert parts[1:]
    for part in parts:
        for source, reader in part.layout.edges:
            source, reader = part.boxes[source], part.boxes[reader]
            if reader.chips:
                number = source.chips[-1].entry.number if source.chips else int(source.link.removeprefix("layer"))
                found.add((number, reader.chips[0].entry.number))
        for box in part.boxes:
            found |= {(a.entry.number, b.entry.number) for a, b in zip(box.chips, box.chips[1:], strict=False)}
    numbers = {own: number for number, own in enumerate(model.layers, 1)}
    assert found == {(numbers[source], numbers[own]) for own in model.layers for source in own.reads}


@pytest.mark.parametrize(
    ("kinds", "boxes"),
    [
        ("Convolution BatchNorm Scale ReLU Pooling", ["Conv 3x3, BatchNorm, Scale, ReLU", "MaxPool 1x1"]),
        ("BatchNorm ReLU Convolution " * 2, ["BatchNorm, ReLU, Conv 3x3"] * 2),
        ("Convolution Convolution Flatten Softmax", ["Conv 3x3", "Conv 3x3", "Flatten, Softmax"]),
    ],
)
def test_a_box_joins_a_layer_with_the_minor_ones_around_it(kinds, boxes):
    (part,) = parts_of(sequence(*kinds.split()))
    labels = [", ".join(chip.label for chip in box.chips) for box in part.boxes[1:-1]]
    assert [label.replace("\N{MULTIPLICATION SIGN}", "x") for label in labels] == boxes


def test_findings_show_at_the_top_in_the_picture_and_in_the_table():
    model = sequence("ReLU", "Convolution", "Pooling", "TanH", "Softmax")
    errors = dict(zip(model.layers[1:], [2.5e-7, 0.5, 0.25, math.inf], strict=False))
    findings = Findings(
        False,
        "The verdict.",
        "The method.",
        {own: Comparison(own.name, error, 1e-4) for own, error in errors.items()},
        {model.layers[2]: "The excuse."},
        [Comparison("the output", 0.125, 1e-4)],
        [Comparison("a gradient", 0, 1e-3)],
    )
    page = Page(model, findings)
    (verdict,) = page.having("verdict")
    for words in "Verification failed", "The verdict.", "The method.", "Start at l3,", "at l2: The excuse.":
        assert words in verdict.text
    assert "the outputdiffers 0.12" in verdict.text
    assert "a gradient0" in verdict.text
    for number, state, error in (2, "agrees", "2.5e-7"), (3, "excused", "0.5"), (4, "differs", "0.25"), (6, "", ""):
        for element in page.by_id[f"layer{number}"], page.by_id[f"row{number}"]:
            assert element.attributes["class"].split()[1:] == state.split()
            assert element.text.endswith(error)


@pytest.mark.parametrize(
    ("findings", "headings"),
    [
        (None, []),
        (Findings(False, "No framework."), ["Not verified"]),
        (Findings(False, "Only zeros.", outputs=[Comparison("y", 0, 1)]), ["Not verified"]),
        (Findings(False, "It differs.", outputs=[Comparison("y", 1, 0)]), ["Verification failed"]),
        (Findings(True, "All agree."), ["Verified"]),
    ],
)
def test_only_a_pass_is_called_verified(findings, headings):
    assert [e.text.split("\n")[1] for e in Page(sequence("ReLU"), findings).having("verdict")] == headings


def test_all_that_a_file_names_stays_text():
    def page_with(names):
        model = read(Request(Path(net_named(names))))
        text = " ".join(names)
        model.layers[-1] = replace(model.layers[-1], kind=names[1], label=names[1])
        model = replace(model, source=text, weights_origin=text, notes=[text], warnings=[text])
        wrong = {own: Comparison(own.name, 1, 0) for own in model.layers}
        listed = list(wrong.values())
        return Page(model, Findings(False, text, text, wrong, {model.layers[1]: text}, listed, listed))

    names = ["</title></style></script><b>", "</text><img src='x'>&amp;", '" onload="x', "<!--", *AWKWARD_NAMES[:7]]
    page, plain = page_with(names), page_with([f"n{i}" for i in range(len(names))])
    assert [(e.tag, list(e.attributes)) for e in page.elements] == [(e.tag, list(e.attributes)) for e in plain.elements]
    for number, name in enumerate(names, 1):
        assert page.by_id[f"row{number}"].text.startswith(f"{number}{printable(name)}")
        assert page.by_id[f"layer{number}"].text.startswith(printable(name) + "\n")
    assert all(printable(" ".join(names)) in e.text for e in page.having("notice"))


def test_the_page_needs_nothing_else_and_repeats():
    text = render_page(random_model(0), None)
    assert text == render_page(random_model(0), None)
    assert "default-src 'none'" in text
    assert not any(word in text.replace("url(#", "") for word in ("<script", "<link", " src=", "url(", "@import", "//"))
