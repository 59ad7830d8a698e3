"""A Caffe net trains from its own data layers, as `caffe train` does."""

import json
import shutil
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest

import nnlib
from tests.datasets.make_recordings import NETS, RECORDED
from tests.support.caffe_oracle import layer, mean_file, net_file
from tests.support.command import command, photo, planes
from tests.support.compare import are_equal, assert_close, refusal, translated
from tests.support.datasets import batches_of, datum, write_lmdb
from tests.support.editing import edit
from tests.support.training import dense, solver

CAFFES_TESTS = json.loads((RECORDED / "tests.json").read_text())


@pytest.fixture
def recorded():
    shutil.copytree(RECORDED, ".", dirs_exist_ok=True)


def untrained(name, output="out"):
    return translated(f"{name}_solver.prototxt", output, weights=f"{name}_iter_1.caffemodel")


def assert_as_caffe(name, params):
    start = untrained(name, "start").params
    for key, final in translated(f"{name}.prototxt", "final", weights=f"{name}_iter_30.caffemodel").params.items():
        assert_close(params[key] - start[key], final - start[key], 1e-3, key)


@pytest.mark.parametrize("name", NETS)
def test_one_command_gives_caffes_weights_and_tests(recorded, name):
    untrained(name)
    before = {path: path.read_bytes() for path in Path().glob("*_train/*")}
    result = command("train")
    assert result.exit_code == 0, result.output
    assert_as_caffe(name, nnlib.load("out").params)
    history = np.genfromtxt("out/history.csv", delimiter=",", names=True)
    assert history["step"].tolist() == [10, 20, 30]
    for measure, (first, *later) in CAFFES_TESTS[name].items():
        assert f"{measure} {first:.4g}" in result.output.partition("Step 10/30")[0]
        assert_close(history[measure], later, 1e-4, measure)
    assert before == {path: path.read_bytes() for path in Path().glob("*_train/*")}


@pytest.mark.parametrize(
    ("name", "path"), [("digits", "digits_train"), ("hdf5", "train_h5.txt"), ("list", "train.txt")]
)
def test_data_that_is_given_gets_the_layers_settings(recorded, name, path):
    Path(f"{name}.prototxt").write_text(Path(f"{name}.prototxt").read_text().replace(f"'{path}'", "'/gone/train'"))
    untrained(name)
    assert "'/gone/train' is neither there nor beside" in command("train").output
    options = ["--no-shuffle", "--resize", "6x6"] if name == "list" else []
    result = command("train", path, *options)
    assert result.exit_code == 0, result.output
    assert_as_caffe(name, nnlib.load("out").params)


def test_evaluate_reads_all_of_the_test_layers(recorded):
    net = untrained("hdf5")
    files = [h5py.File(f"test_{i}.h5") for i in range(2)]
    x, y = (np.concatenate([file[name] for file in files]) for name in ("data", "label"))
    assert net.evaluate() == pytest.approx(net.evaluate(x, y))
    assert net.evaluate(nnlib.data.hdf5_files("test_0.h5")) == pytest.approx(net.evaluate(x[:4], y[:4]))


def small_net(data_layer, path="net.prototxt", steps=12):
    net_file(data_layer, dense("fc", "data", 3), layer("SoftmaxWithLoss", "", "fc label", "loss"), path=path)
    return solver(f"base_lr: 0.001 lr_policy: 'fixed' momentum: 0.9 max_iter: {steps}", path)


def database_layer(transform="", source="db", size=4):
    return layer(
        "Data",
        f"transform_param {{ {transform} }} data_param {{ source: '{source}' batch_size: {size} }}",
        "",
        "data label",
    )


def list_layer(settings="", others=""):
    text = f"image_data_param {{ source: 'list.txt' batch_size: 2 {settings} }} {others}"
    return layer("ImageData", text, "", "data label")


def hdf5_layer(settings):
    return layer("HDF5Data", f"hdf5_data_param {{ source: 'h5.txt' {settings} }}", "", "data label")


def small_list(count):
    for i in range(count):
        photo(f"{i}.png", seed=i)
    Path("list.txt").write_text("".join(f"{i}.png {i % 3}\n" for i in range(count)))


IMAGES = np.random.default_rng(0).integers(0, 256, (6, 3, 5, 6), "uint8")


def small_database(path="db"):
    write_lmdb(path, [datum(image, i % 3) for i, image in enumerate(IMAGES)])


def test_crops_and_mirrors_are_those_that_caffe_can_draw_and_equally_likely():
    image = IMAGES[0]
    write_lmdb("db", [datum(image, 0)])
    mean = np.random.default_rng(1).uniform(0, 200, image.shape).astype("float32")
    transform = f"mirror: true crop_size: 4 scale: 0.5 mean_file: '{mean_file(mean)}'"
    net = translated(small_net(database_layer(transform, size=100)))
    whole = (image - mean) * 0.5
    crops = [whole[:, top : top + 4, left : left + 4] for top in range(2) for left in range(3)]
    possible = np.array(crops + [crop[..., ::-1] for crop in crops])
    drawn = np.concatenate([x for x, _ in batches_of(net)])
    matches = (drawn[:, None] == possible).all(axis=(2, 3, 4))
    assert matches.sum(axis=1).tolist() == [1] * 1200
    assert 65 < matches.sum(axis=0).min() <= matches.sum(axis=0).max() < 135


@pytest.mark.parametrize("kind", ["Data", "ImageData", "HDF5Data"])
def test_a_resumed_run_draws_the_same(kind):
    small_database()
    small_list(5)
    with h5py.File("x.h5", "w") as file:
        file.update(data=IMAGES / 255, label=np.arange(6) % 3)
    Path("h5.txt").write_text("x.h5\nx.h5\n")
    layers = {
        "Data": database_layer("mirror: true crop_size: 3 scale: 0.01"),
        "ImageData": list_layer("shuffle: true", "transform_param { mirror: true scale: 0.01 }"),
        "HDF5Data": hdf5_layer("batch_size: 5 shuffle: true"),
    }
    whole = translated(small_net(layers[kind]))
    other_seed = nnlib.load("out")
    history = whole.fit()
    other_seed.fit(seed=1)
    assert not are_equal(whole.params, other_seed.params)
    translated(small_net(layers[kind], steps=7)).fit(checkpoint="state")
    resumed = translated(small_net(layers[kind]))
    with pytest.warns(UserWarning, match="script has changed"):
        assert resumed.fit(checkpoint="state", resume=True) == history
    assert are_equal(whole.params, resumed.params)


def test_a_shuffled_layer_takes_each_sample_once_in_each_pass():
    with h5py.File("x.h5", "w") as file:
        file.update(data=np.arange(6.0)[:, None], label=np.zeros(6))
    Path("h5.txt").write_text("x.h5")
    text = hdf5_layer("batch_size: 3 shuffle: true")
    passes = np.concatenate([x for x, _ in batches_of(translated(small_net(text)))]).reshape(6, 6)
    assert (np.sort(passes) == np.arange(6)).all()
    assert len(np.unique(passes, axis=0)) > 3


def test_images_and_masks_come_from_two_databases_in_step():
    small_database()
    masks = IMAGES[:, :1] % 2
    write_lmdb("masks", [datum(mask, 0) for mask in masks])
    layers = [
        layer("Data", f"data_param {{ source: '{source}' batch_size: 4 }}", "", top)
        for source, top in {"db": "data", "masks": "label"}.items()
    ]
    scores = layer("Convolution", "convolution_param { num_output: 2 kernel_size: 1 }", "data", "scores")
    net_file(*layers, scores, layer("SoftmaxWithLoss", "", "scores label", "loss"))
    _, (x, y), *_ = batches_of(translated(solver("base_lr: 0 lr_policy: 'fixed' max_iter: 2")))
    assert x.tolist() == IMAGES[[4, 5, 0, 1]].tolist()
    assert y.tolist() == masks[[4, 5, 0, 1]].tolist()


def test_records_of_floats():
    write_lmdb("db", [datum(image / 7, 1) for image in IMAGES])
    (x, _), *_ = batches_of(translated(small_net(database_layer())))
    assert_close(x, IMAGES[:4] / 7, 1e-7)


def test_the_data_is_found_beside_the_net_from_anywhere(monkeypatch):
    Path("project/models").mkdir(parents=True)
    small_database("project/models/db")
    monkeypatch.chdir("project")
    translated(small_net(database_layer("scale: 0.01", "old/place/db"), "models/net.prototxt"))
    assert str(Path.cwd()) not in Path("out/model.py").read_text()
    here = nnlib.load("out").fit()
    Path("../elsewhere").mkdir()
    monkeypatch.chdir("../elsewhere")
    assert nnlib.load("../project/out").fit() == here


def test_data_that_lies_elsewhere_is_read_only_if_the_user_names_it(monkeypatch, tmp_path):
    small_database("far")
    photo("far.png")
    Path("project").mkdir()
    monkeypatch.chdir("project")
    far = small_net(database_layer("scale: 0.01", tmp_path / "far"))
    assert "lies outside the net's folder and the working directory" in refusal(far)
    net = translated(far, input_shape={"data": (3, 5, 6)})
    with pytest.raises(ValueError, match=r"lies outside .* `model.py train PATH`"):
        net.fit()
    assert net.fit(nnlib.data.caffe_database(tmp_path / "far"))["loss"]
    Path("list.txt").write_text("../far.png 0")
    with pytest.raises(ValueError, match=r"'../far.png' lies outside"):
        translated(small_net(list_layer("new_height: 2 new_width: 2"))).fit()


@pytest.mark.parametrize(
    "text",
    [
        "a b.png 1\nsub/c.png 2\n",
        "\ufeffa b.png 1\r\nsub\\c.png 2\r\n\r\n",
        "a b.png\t1 \n\nsub/c.png   2",
        '"a b.png",1\n./sub/c.png,2.0\n',
    ],
)
def test_a_list_as_people_save_it(text):
    pixels = np.array([photo("photos/a b.png"), photo("photos/sub/c.png", seed=1)])
    Path("list.txt").write_bytes(text.encode())
    (x, y), *_ = batches_of(translated(small_net(list_layer("root_folder: 'photos'"))))
    assert x.tolist() == planes(pixels).tolist()
    assert y.tolist() == [1, 2]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a.png 0\nb.png\n", "list.txt: line 2 must hold a path and the number of a class, not 'b.png'"),
        ("a.png 0\na.png 0.5\n", "line 2 must hold"),
        ("a.png 1\na.png 3\n", "a.png has the label 3, but the model's classes are 0 to 2. Count them from 0"),
        ("a.png 0\ngone.png 1\nlist.txt 1", "cannot read gone.png: No such file.*\nlist.txt: it is not an image"),
        ("a.png 0\nlarge.png 1", r"has images of \(3, 4, 6\) and of \(3, 9, 6\), which cannot share a batch"),
    ],
)
def test_faults_of_a_list_are_named_before_the_first_step(text, message):
    photo("a.png")
    photo("large.png", 9)
    Path("list.txt").write_text(text)
    net = translated(small_net(list_layer()), input_shape={"data": (3, 4, 6)})
    with pytest.raises(ValueError, match=message):
        net.fit(checkpoint="state")
    assert not Path("state").exists()


@pytest.mark.parametrize(
    ("record", "transform", "message"),
    [
        (b"\xff\xff", "", "it is damaged, or is no Datum"),
        (datum(IMAGES[0], 0)[:-20], "", "it is damaged"),
        (datum(b"\xff\xd8 no image", 0), "", "it is not an image"),
        (datum(IMAGES[0], 7), "", "has the label 7"),
        (datum(IMAGES[0] * np.nan, 0), "", "it holds a value that is not finite"),
        (datum(IMAGES[0, :, :2], 0), "crop_size: 4", "too small for a crop_size of 4"),
        (datum(IMAGES[0, :2], 0), "mean_value: [1, 2, 3] crop_size: 4", "it has 2 channels, but there are 3 mean"),
    ],
    ids=range(7),
)
def test_a_bad_record_is_named_before_the_first_step(record, transform, message):
    write_lmdb("db", [*(datum(image, 0) for image in IMAGES), record])
    with pytest.raises(ValueError, match=f"db: record '00000006'.*{message}"):
        translated(small_net(database_layer(transform))).fit()


def test_a_truncated_database_is_refused():
    write_lmdb("db", [datum(image, 0) for image in IMAGES] * 100)
    net = translated(small_net(database_layer()))
    Path("db/data.mdb").write_bytes(Path("db/data.mdb").read_bytes()[:20000])
    with pytest.raises(ValueError, match="db: it is truncated"):
        net.fit()


def test_a_missing_package_is_named(monkeypatch):
    small_database()
    monkeypatch.setitem(sys.modules, "lmdb", None)
    message = refusal(small_net(database_layer()))
    assert "pip install '.[lmdb]'" in message
    assert "--input-shape" in message


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"data": np.ones((4, 2)), "labels": np.ones(4)}, r"it has no array 'label', only \['data', 'labels'\]"),
        ({"data": np.ones((4, 2)), "label": np.ones(3)}, "must hold equally many rows"),
        ({"data": np.ones((4, 2)), "label": np.arange(4)}, "in target 'label'.* 3"),
        (
            {"data": np.array([[1, 1], [1, np.nan]]), "label": np.ones(2)},
            "'data' holds a value that is not finite in row 1",
        ),
        ({"data": h5py.ExternalLink("other.h5", "data"), "label": np.ones(2)}, "link, which is never followed"),
    ],
)
def test_faults_of_an_hdf5_file_are_named(arrays, message):
    with h5py.File("my data.h5", "w") as file:
        file.update(arrays)
    Path("h5.txt").write_bytes("\ufeffmy data.h5\r\n".encode())
    text = hdf5_layer("batch_size: 2")
    with pytest.raises(ValueError, match=f"my data.h5: .*{message}"):
        translated(small_net(text), input_shape={"data": (2,)}).fit()


def test_a_forks_setting_is_refused_until_the_user_drops_it():
    small_database()
    path = small_net(database_layer("scale: 0.01 max_rotation_angle: 10"))
    with pytest.raises(ValueError, match=r"max_rotation_angle.*which is not implemented"):
        translated(path, input_shape={"data": (3, 5, 6)}).fit()
    edit(('unsupported="the field max_rotation_angle on line 1"', "mirror=False"))
    assert nnlib.load("out").fit()["loss"]


def test_a_net_without_data_layers_asks_for_data():
    text = layer("MemoryData", "memory_data_param { batch_size: 2 channels: 1 height: 1 width: 1 }", "", "data label")
    with pytest.raises(ValueError, match=r"no data was given, .* gives \['data', 'label'\] in the TRAIN phase"):
        translated(small_net(text)).fit()


@pytest.mark.parametrize(
    ("transform", "prepare", "lack"),
    [
        ("scale: 0.00390625", lambda x: x / 256, "multiplies by 0.00390625"),
        ("mean_value: 120", lambda x: x - 120.0, "subtracts a mean"),
    ],
)
def test_arrays_that_lack_the_transform_get_a_warning(transform, prepare, lack, recwarn):
    small_database()
    net = translated(small_net(database_layer(transform)))
    net.evaluate(prepare(IMAGES), np.zeros(6))
    assert not recwarn
    with pytest.warns(UserWarning, match=f"as if it lacked the net's transform_param, which {lack}"):
        net.evaluate(IMAGES, np.zeros(6))


def test_a_list_that_is_given_gets_the_transform_of_training():
    small_list(2)
    mean_file(np.arange(72.0).reshape(3, 4, 6))
    transforms = {"TRAIN": "mean_file: 'mean.binaryproto' scale: 0.5", "TEST": "scale: 0.25"}
    layers = [
        list_layer(others=f"include {{ phase: {phase} }} transform_param {{ {text} }}")
        for phase, text in transforms.items()
    ]
    net = translated(small_net("".join(layers)))
    np.testing.assert_equal(batches_of(net, nnlib.data.image_list("list.txt")), batches_of(net))


def test_samples_that_are_held_out_are_not_mirrored():
    small_database()
    net = translated(small_net(database_layer("mirror: true scale: 0.01")))
    history = net.fit(epochs=1, validation_split=0.5)
    assert history["val_loss"] == pytest.approx([net.evaluate(IMAGES[3:] * 0.01, [0, 1, 2])["loss"]])


def test_a_label_may_be_a_quantity():
    write_lmdb("db", [datum(image, 20 + i) for i, image in enumerate(IMAGES)])
    net_file(database_layer(), dense("age", "data", 1), layer("EuclideanLoss", "", "age label", "loss"))
    (_, y), _ = batches_of(translated(solver()))
    assert y.ravel().tolist() == [20, 21, 22, 23]


def test_a_net_that_is_a_link_finds_its_mean_file_beside_the_real_one():
    mean_file(IMAGES[0].astype("float32"), "real/mean.binaryproto")
    small_net(database_layer("mean_file: 'mean.binaryproto'"), "real/net.prototxt")
    Path("link.prototxt").symlink_to("real/net.prototxt")
    assert translated("link.prototxt").inputs == {"data": (None, 3, 5, 6)}
