"""Small folders, and editing their scripts as a user does."""

from pathlib import Path

import numpy as np

from tests.support.caffe_oracle import data, layer, net_file
from tests.support.compare import normal
from tests.support.training import XAVIER, dense
from translator import translate

X, Y = normal((6, 4)), normal((6, 3), 1)
FIT = {"loss": "mse", "optimizer": "sgd", "learning_rate": 0.1, "epochs": 2, "shuffle": False, "verbose": False}
ACTIVATION = "    t.act = nn.sigmoid(t.hidden)  # (N, 5)\n"
TANH = "nn.sigmoid(t.hidden)", "nn.tanh(t.hidden)"


def small_folder(activation="Sigmoid", last="Sigmoid", output="out", target="python", **options):
    """a (4), hidden (5), act, scores (3), y."""
    parts = data("a", 1, 4), dense("hidden", "a", 5), layer(activation, "", "hidden", "act"), dense("scores", "act", 3)
    return translate(net_file(*parts, layer(last, "", "scores", "y")), output, force=True, target=target, **options)


def residual_net(blocks=4, activation="ReLU", strides=(), path="net.prototxt"):
    """Blocks named res1, res2 and so on, as Caffe's ResNets name their layers."""
    parts, x = [data("x", 1, 3, 6, 6)], "x"
    for number in range(1, blocks + 1):
        conv = f"convolution_param {{ num_output: 3 kernel_size: 3 pad: {dict(strides).get(number, 1)} "
        conv += f"dilation: {dict(strides).get(number, 1)} {XAVIER} }}"
        name = f"res{number}"
        parts += [
            layer("Convolution", conv, x, f"{name}/conv"),
            layer("BatchNorm", "", f"{name}/conv", f"{name}/bn"),
            layer("Scale", "scale_param { bias_term: true }", f"{name}/bn", f"{name}/scale"),
            layer("Eltwise", "", f"{x} {name}/scale", f"{name}/sum"),
            layer(activation, "", f"{name}/sum", f"{name}/out"),
        ]
        x = f"{name}/out"
    return net_file(*parts, dense("scores", x, 3), path=path)


def edit(*changes, path="out/model.py"):
    """Replace the first occurrence of each (old, new)."""
    text = Path(path).read_text()
    for old, new in changes:
        assert old in text
        text = text.replace(old, new, 1)
    Path(path).write_text(text)


def with_numpy(*changes):
    edit(("import nnlib as nn", "import numpy as np\n\nimport nnlib as nn"), *changes)


def in_numpy(p, x, activation=lambda h: 1 / (1 + np.exp(-h)), last=lambda h: 1 / (1 + np.exp(-h))):
    """What `small_folder` computes."""
    return last(activation(x @ p["hidden/kernel"].T + p["hidden/bias"]) @ p["scores/kernel"].T + p["scores/bias"])


def settled(net):
    """Give a Caffe net's batch norms statistics other than their empty sums."""
    rng = np.random.default_rng(0)
    for name, value in net.params.items():
        if not name.endswith("kernel"):
            net.params[name] = rng.uniform(0.5, 1.5, value.shape)
    net.save()
    return net
