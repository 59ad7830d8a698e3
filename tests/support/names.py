"""Names that would break generated code if they did not stay text."""

from tests.support.caffe_oracle import net_file

AWKWARD_NAMES = [
    '"""); print(1) #<script>\\',
    'a"]; print(1); p["',
    "line\nprint(1)",
    "return\rprint(1)\u2028\u202e\x85\x0c",
    "*/ print(1) /* `",
    "$X {{ 1 }} {% if %} {0} %s $a$",
    "[link](http://example.com) ![a](b) **bold** _it_ ~~no~~ &amp; www.example.com #",
    "nul\0\\N{DASH}\\u0022",
    "seed=seed",
    "---- End of the training set-up ----",
    *("..", "../../escaped", "/root", "C:\\escaped", "long" * 300, "long" * 300 + "er", "Case", "case", "CASE"),
    *("卷积", "1", "class", "None", "if", "function", "a-b", "a_b"),
    *("nn", "p", "t", "g", "x", "dx", "sum", "training", "wanted", "X"),
]


def net_named(names, path="net.prototxt"):
    """An input under the first name, and under each other a Scale layer that doubles it."""
    first, *others = ('"' + "".join(f"\\{byte:03o}" for byte in name.encode()) + '"' for name in names)
    scale = 'layer {{ name: {0} type: "Scale" bottom: {1} top: {0} scale_param {{ filler {{ value: 2 }} }} }}\n'
    head = f"name: {first} input: {first} input_shape {{ dim: 1 dim: 1 }}\n"
    return net_file(head, *(scale.format(name, first) for name in others), path=path)
