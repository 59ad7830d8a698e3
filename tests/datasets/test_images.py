"""Training from folders and lists of images, with Keras's own readers as the oracle."""

import io
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import nnlib
from nnlib.data import image_folder, image_list, image_masks
from tests.support.caffe_oracle import layer, net_file
from tests.support.command import command, photo, planes, predicted, printed
from tests.support.compare import are_equal, assert_close, translated
from tests.support.datasets import batches_of
from tests.support.keras_oracle import chain, keras, randomize, saved
from tests.support.training import compile_model, dense, solver
from translator import sync

SIZE = 5, 7
CLASSES = ["10", "9", "Zebra", "émeu"]


def photos(root="photos", classes=CLASSES, count=3):
    for number, name in enumerate(classes):
        for i in range(count):
            photo(f"{root}/{name}/{9 + i}.png", 4 + 3 * i, 12 - 3 * i, seed=10 * number + i)
    return root


def classifier(units=4, loss="sparse_categorical_crossentropy", size=SIZE, channels=3):
    last = keras.layers.Dense(units, "softmax" if units > 1 else "sigmoid", name="head")
    layers = keras.layers.Rescaling(1 / 255), keras.layers.Conv2D(2, 2), keras.layers.GlobalAveragePooling2D(), last
    return compile_model(randomize(chain(keras, (*size, channels), *layers)), loss)


def net_of(*arguments, **options):
    return translated(saved(classifier(*arguments, **options), "model.keras"))


@pytest.mark.parametrize(
    ("mode", "units", "loss"),
    [
        ("int", 4, "sparse_categorical_crossentropy"),
        ("categorical", 4, "categorical_crossentropy"),
        ("binary", 1, "binary_crossentropy"),
    ],
)
def test_a_folder_trains_as_in_keras(mode, units, loss):
    photos(classes=CLASSES[: max(units, 2)])
    model = classifier(units, loss)
    net = translated(saved(model, "model.keras"))
    start = dict(net.params)
    data = keras.utils.image_dataset_from_directory("photos", "inferred", mode, None, "rgb", 5, SIZE, shuffle=False)
    for (x, y), (want_x, want_y) in zip(
        batches_of(net, image_folder("photos"), batch_size=5, shuffle=False), data, strict=True
    ):
        assert_close(x, want_x, 1e-5)
        assert y.tolist() == want_y.numpy().tolist()
    got = net.fit(image_folder("photos"), epochs=4, batch_size=5, shuffle=False)
    assert_close(np.array(got["loss"]), model.fit(data, epochs=4, shuffle=False, verbose=0).history["loss"])
    for name, final in translated(saved(model, "final.keras"), "final").params.items():
        assert_close(net.params[name] - start[name], final - start[name], 1e-3, name)
    assert net.classes == data.class_names


def test_predict_knows_the_classes_and_the_preprocessing():
    net_of()
    result = command("train", photos(), "--preprocess", "tf", "--validation-split", "0.3")
    assert "The classes are '10', '9', 'Zebra', 'émeu'." in result.output
    assert "val_loss" in result.output
    assert " 3 émeu\n" in printed("photos/9/9.png")
    (x, _), *_ = batches_of(nnlib.load("out"), image_folder("photos", preprocess="tf"), shuffle=False)
    assert_close(predicted("photos/10/10.png"), nnlib.load("out").predict(x[:1]), 1e-6)
    assert not np.allclose(predicted("photos/10/9.png", "--preprocess", "raw"), predicted("photos/10/9.png"))


def test_the_classes_go_wherever_the_weights_go():
    net = net_of()
    net.fit(image_folder(photos()))
    net.save("copy")
    assert nnlib.load("out").classes == []
    sync("copy")
    assert nnlib.load("copy").classes == pickle.loads(pickle.dumps(net)).classes == CLASSES
    other = nnlib.load("out")
    other.load_weights("copy")
    assert other.classes == CLASSES
    other.load_weights("out")
    assert other.classes == []


def test_a_folder_with_some_of_the_classes_keeps_their_numbers():
    net = net_of()
    photos("few", ["Zebra"])
    with pytest.raises(ValueError, match=r"few has 1 classes, but the model tells 4 apart. List all"):
        net.evaluate(image_folder("few"))
    history = net.fit(image_folder(photos()), validation_data=image_folder("few"))
    (x, y), *_ = batches_of(net, image_folder("few"))
    assert y.tolist() == [2, 2, 2]
    assert history["val_loss"] == pytest.approx([net.evaluate(x, y)["loss"]])
    with pytest.raises(ValueError, match=r"in the validation data, other.zebra is none of the classes"):
        net.fit(image_folder("photos"), validation_data=image_folder(photos("other", ["zebra"])))
    (_, y), *_ = batches_of(net, image_folder("few", classes=["a", "Zebra"]))
    assert y.tolist() == [1, 1, 1]
    assert net.classes == ["a", "Zebra", "2", "3"]


def test_a_split_holds_out_some_of_each_class_and_classes_can_be_weighted():
    net = net_of()
    folder = image_folder(photos())
    (x, y), *_ = batches_of(net, folder, shuffle=False)
    kept = np.arange(12) % 3 < 2
    want = nnlib.load("out").fit(x[kept], y[kept], validation_data=(x[~kept], y[~kept]), class_weight={1: 3})
    got = net.fit(folder, validation_split=0.3, class_weight={1: 3})
    assert got == {name: pytest.approx(values) for name, values in want.items()}


def test_stray_files_change_nothing():
    net = net_of()
    clean = batches_of(net, image_folder(photos()))
    for path in "notes.txt", "9/Thumbs.db", "9/._9.png", ".git/x.png", "__MACOSX/9/._9.png":
        Path("photos", path).parent.mkdir(parents=True, exist_ok=True)
        Path("photos", path).write_text("stray")
    photo("photos/cover.png")
    np.testing.assert_equal(batches_of(net, image_folder("photos")), clean)
    output = command("train", "photos").output
    assert "skipped what is hidden or no image (5)" in output
    assert "in no class's folder: 'photos/cover.png'" in output


def truncated_jpeg(path):
    stream = io.BytesIO()
    Image.fromarray(photo(path, 64, 64)).save(stream, "JPEG")
    Path(path).write_bytes(stream.getvalue()[:-600])


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda: truncated_jpeg("photos/9/cut.jpg"), "cut.jpg: it is damaged"),
        (lambda: Path("photos/9/page.jpg").write_text("<html>"), "page.jpg: it is not an image"),
        (
            lambda: [file.unlink() for file in Path("photos/9").iterdir()],
            "9 holds no image, but would count as a class",
        ),
        (lambda: photos(classes=["fifth"]), "there are 5 classes, .* tells only 4 apart.*--skip-weights LAYER=5"),
        (
            lambda: (shutil.rmtree("photos"), photos("photos/train"), photos("photos/val")),
            "'val', which are no classes",
        ),
        (lambda: (shutil.rmtree("photos"), photo("photos/x.png")), "photos has no sub-folders"),
        (lambda: shutil.rmtree("photos"), "photos: there is no such folder"),
    ],
)
def test_faults_are_named_before_the_first_step(damage, message):
    photos()
    damage()
    with pytest.raises(ValueError, match=message):
        net_of().fit(image_folder("photos"), checkpoint="state")
    assert not Path("state").exists()


def test_wrong_arguments():
    net = net_of(size=(None, None))
    with pytest.raises(ValueError, match=r"is a path. .* nnlib.data.image_folder\('photos'\)"):
        net.fit(photos())
    with pytest.raises(
        ValueError, match=r"is 10 x 6, so they cannot share a batch|is 7 x 9 and .* cannot share a batch"
    ):
        net.fit(image_folder("photos"))
    with pytest.raises(ValueError, match="give neither y nor sample_weight"):
        net.fit(image_folder("photos", resize=SIZE), np.zeros(12))
    with pytest.warns(UserWarning, match="has 3 classes, but the model tells 4 apart"):
        net.fit(image_folder(photos("three", "abc")), batch_size=1)


@pytest.mark.parametrize("lost", ["photos/Zebra/10.png", "held/9/9.png"])
def test_an_image_that_is_lost_on_the_way_does_not_lose_the_run(lost):
    whole = net_of()
    options = {"epochs": 3, "batch_size": 2, "validation_data": image_folder(photos("held"))}
    history = whole.fit(image_folder(photos()), **options)

    def remove(epoch, logs):
        Path(lost).rename("aside")

    with pytest.raises(ValueError, match=f"cannot read {lost}: .* The run so far is in state, and can be resumed"):
        nnlib.load("out").fit(image_folder("photos"), **options, checkpoint="state", callbacks=remove)
    Path("aside").rename(lost)
    resumed = nnlib.load("out")
    assert resumed.fit(image_folder("photos"), **options, checkpoint="state", resume=True) == history
    assert are_equal(whole.params, resumed.params)


def test_a_list_gives_what_its_folder_does():
    net = net_of()
    files = sorted(Path(photos()).glob("*/*"))
    Path("photos/list.txt").write_text(
        "".join(f"{f.parent.name}/{f.name} {CLASSES.index(f.parent.name)}\n" for f in files)
    )
    np.testing.assert_equal(batches_of(net, image_list("photos/list.txt")), batches_of(net, image_folder("photos")))


def test_a_folder_gets_the_crop_and_mirror_of_a_caffe_net():
    pixels = planes(photo("photos/a/0.png", 3, 4))
    settings = "transform_param { crop_size: 3 mirror: true mean_value: 9 } image_data_param { source: 'gone' }"
    net_file(
        layer("ImageData", settings, "", "data label"),
        dense("fc", "data", 1),
        layer("SoftmaxWithLoss", "", "fc label", "loss"),
    )
    net = translated(solver())
    drawn = {x.tobytes() for x, _ in batches_of(net, image_folder("photos"), epochs=40)}
    crops = [pixels[None, :, :, left : left + 3].astype("float32") - 9 for left in (0, 1)]
    assert drawn == {crop[..., ::step].tobytes() for crop in crops for step in (1, -1)}


def segmenter(channels, activation, loss, scale=1):
    layers = keras.layers.Conv2D(channels, 1, activation=activation), keras.layers.UpSampling2D(scale)
    model = chain(keras, (4, 6, 3), *layers[: 1 + (scale > 1)])
    return translated(saved(compile_model(model, loss), "model.keras"))


LABELS = np.random.default_rng(0).integers(0, 3, (2, 8, 12), "uint8")


def write_pairs(masks, name="{}.png", palette=None):
    for i, mask in enumerate(masks):
        photo(f"images/{i}.jpg", 8, 12, seed=i)
        image = Image.fromarray(mask)
        if palette:
            image.putpalette(palette)
        Path("masks").mkdir(exist_ok=True)
        image.save(Path("masks", name.format(i)))
    return image_masks("images", "masks")


def nearest(masks):
    return keras.ops.image.resize(masks[..., None], (4, 6), "nearest").numpy()


@pytest.mark.parametrize(
    ("model", "masks", "options", "want"),
    [
        ((3, "softmax", "sparse_categorical_crossentropy"), LABELS, {}, lambda: nearest(LABELS)[..., 0]),
        (
            (3, "softmax", "categorical_crossentropy"),
            LABELS,
            {"name": "{}_mask.png", "palette": [0, 0, 0, 128, 0, 0, 0, 128, 0]},
            lambda: nearest(LABELS) == [0, 1, 2],
        ),
        ((2, "softmax", "dice"), LABELS % 2 * 255, {}, lambda: nearest(LABELS) % 2 == [0, 1]),
        ((1, "sigmoid", "binary_crossentropy"), LABELS % 2, {}, lambda: nearest(LABELS) % 2),
        ((1, "sigmoid", "binary_crossentropy"), LABELS % 2 * 255, {}, lambda: nearest(LABELS) % 2),
        ((1, "sigmoid", "binary_crossentropy", 2), LABELS * 100, {}, lambda: LABELS[..., None] * 100.0 / 255),
        ((3, None, "mse", 2), LABELS[..., None] + np.uint8([0, 9, 99]), {}, lambda: LABELS[..., None] + [0, 9, 99]),
    ],
)
def test_masks_take_the_form_that_the_loss_needs(model, masks, options, want):
    ((x, y),) = batches_of(segmenter(*model), write_pairs(masks, **options), shuffle=False)
    assert x.shape == (2, 4, 6, 3)
    assert_close(y.astype("float32"), want().astype("float32"), 1e-6)


@pytest.mark.parametrize(
    ("masks", "message"),
    [
        (LABELS + 1, "0.png has the label 3, but the model's classes are 0 to 2. Count them from 0"),
        (LABELS[..., None] + np.uint8([0, 9, 99]), "0.png is in colour, which does not tell the classes"),
        (LABELS[:1], "masks has no mask with the name of 'images/1.jpg'"),
    ],
)
def test_faults_of_masks_are_named(masks, message):
    photo("images/1.jpg")
    segmenter(3, "softmax", "sparse_categorical_crossentropy")
    write_pairs(masks)
    result = command("train", "images", "masks")
    assert result.exit_code == 1
    assert message in result.output


def save_as(image, path):
    """GIF and `quantize` number a palette's entries as they like."""
    return (image.convert("RGB").quantize(2) if path.endswith("png") else image).save(path)


@pytest.mark.parametrize(("suffix", "factor", "classes"), [("png", 255, 2), ("gif", 2, 3)])
def test_a_grey_palette_counts_by_its_levels(suffix, factor, classes):
    masks = LABELS % 2 * factor
    pairs = write_pairs(masks, f"{{}}.{suffix}")
    for i, mask in enumerate(masks):
        save_as(Image.fromarray(mask), f"masks/{i}.{suffix}")
    ((_, y),) = batches_of(segmenter(classes, "softmax", "sparse_categorical_crossentropy"), pairs, shuffle=False)
    assert y.tolist() == (nearest(LABELS)[..., 0] % 2 * (classes - 1)).tolist()


def test_masks_whose_meaning_is_unsure_are_named():
    net = segmenter(3, "softmax", "sparse_categorical_crossentropy")
    with pytest.warns(UserWarning, match="Every pixel of every mask in masks is 0"):
        net.evaluate(write_pairs(0 * LABELS))
    with pytest.raises(ValueError, match=r"0\.png: it is transparent in places"):
        net.fit(write_pairs(LABELS[..., None] * np.uint8([0, 0, 0, 99])))
    write_pairs(LABELS, palette=[0, 0, 0, 9, 0, 0, 0, 9, 0])
    with pytest.raises(ValueError, match=r"1\.png is in colour.* one palette"):
        net.fit(write_pairs(LABELS[:1], palette=[0, 0, 0, 0, 9, 0, 9, 0, 0]))


def test_a_checkpoint_and_a_list_keep_the_classes_and_the_preprocessing():
    np.save("mean.npy", photo("mean.png", *SIZE))
    net = net_of()
    net.fit(image_folder(photos(), classes=CLASSES[::-1], mean="mean.npy", scale=3), checkpoint="state")
    Path("mean.npy").unlink()
    other = nnlib.load("out")
    other.load_weights("state")
    assert other.evaluate(image_folder("photos")) == net.evaluate(image_folder("photos"))
    Path("list.txt").write_text("photos/9/9.png 2")
    ((x, _),) = batches_of(other, image_list("list.txt"))
    assert x.min() < 0
    assert other.classes == CLASSES[::-1]
