"""python model.py predict, for detectors and ArgMax outputs"""

import csv
from pathlib import Path

import cv2
import numpy as np
import pyarrow.parquet as pq
import pytest
from PIL import ExifTags, Image

import nnlib
from tests.support import detectors
from tests.support.caffe_oracle import data, layer, net_file, opencv, random_blobs, weights_file
from tests.support.command import caffe_net, failure, photo, planes, predicted, printed
from tests.support.compare import assert_names, normal, translated
from tests.support.editing import edit
from tests.support.keras_oracle import chain, keras, saved

SSD = str(Path(__file__).parents[2] / "examples/detector.prototxt")
RED, BLUE, WHITE = (250, 0, 0), (0, 0, 225), (255, 255, 255)
SIDES = ("left", "top", "right", "bottom")


def scene(size, patches):
    picture = Image.new("RGB", size, WHITE)
    for colour, box in patches.items():
        picture.paste(colour, box)
    return picture


def table(*arguments):
    printed(*arguments, "-o", "boxes.csv")
    with Path("boxes.csv").open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def boxes(rows):
    return [[float(row[side]) for side in SIDES] for row in rows]


def numbers(rows):
    return [[float(row[column]) for column in ("label", "score", *SIDES)] for row in rows]


@pytest.mark.parametrize(
    ("size", "box", "options"),
    [
        ((64, 64), (10, 20, 26, 36), []),
        ((320, 128), (50, 40, 130, 72), []),
        ((200, 300), (56, 72, 88, 120), ["--resize", "100x100"]),
        ((101, 75), (28, 25, 44, 41), ["--resize", "75x101"]),
        ((100, 80), (70, 60, 86, 76), ["--resize", "none"]),
    ],
    ids=["as is", "resized", "resized and cropped", "odd margins", "larger than declared"],
)
def test_a_box_lies_where_its_object_was_put(size, box, options):
    translated(SSD)
    scene(size, {RED: box}).save("a.png")
    assert boxes(table("a.png", *options)) == [list(box)]


@pytest.mark.parametrize("suffix", ["png", "tiff"])
@pytest.mark.parametrize(("orientation", "turn"), [(6, "ROTATE_90"), (3, "ROTATE_180"), (5, "TRANSPOSE")])
def test_boxes_lie_in_the_upright_photograph(orientation, turn, suffix):
    translated(SSD)
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    scene((320, 128), {RED: (50, 40, 130, 72)}).transpose(Image.Transpose[turn]).save(f"a.{suffix}", exif=exif)
    assert boxes(table(f"a.{suffix}")) == [[50, 40, 130, 72]]
    printed(f"a.{suffix}", "-o", "y.png")
    with Image.open("y.png") as picture:
        assert (picture.size, picture.getpixel((90, 60)), dict(picture.getexif())) == ((320, 128), RED, {})


def test_ssd_against_opencv():
    translated(SSD)
    blurred = cv2.resize(photo("seed.png", 5, 7), (211, 150), interpolation=cv2.INTER_CUBIC)
    cv2.imwrite("a.png", blurred)
    blob = cv2.dnn.blobFromImage(cv2.imread("a.png"), size=(64, 64))
    want = opencv(SSD, weights_file({"none": []}), {"image": blob}, ["detections"])[0][0, 0, :, 1:]
    want = sorted(want[want[:, 1] >= 0.2] * [1, 1, 211, 150, 211, 150], key=lambda row: -row[1])
    assert len(want) > 3
    np.testing.assert_allclose(numbers(table("a.png", "--threshold", "0.2")), want, atol=0.006)


@pytest.fixture
def album():
    translated(SSD)
    Path("in/more").mkdir(parents=True)
    scene((64, 64), {}).save("in/empty.png")
    scene((128, 128), {BLUE: (8, 8, 40, 40), RED: (60, 80, 92, 112)}).save("in/more/two.png")
    scene((320, 64), {BLUE: (50, 20, 130, 36)}).save("in/one.png")
    Path("labels.txt").write_text('red, "ripe"\nbläu\n', "utf-8")


def test_each_row_names_its_photograph(album):
    rows = table("in", "--labels", "labels.txt")
    assert [list(row.values())[:3] for row in rows] == [
        ["in/more/two.png", 'red, "ripe"', "1"],
        ["in/more/two.png", "bläu", "0.9"],
        ["in/one.png", "bläu", "0.9"],
    ]
    assert boxes(rows) == [[60, 80, 92, 112], [8, 8, 40, 40], [50, 20, 130, 36]]
    assert [row["label"] for row in table("in", "--threshold", "0.95")] == ["1"]
    assert_names(printed("in"), "in/empty.png  nothing scores 0.5", "in/one.png  2  0.9000    50.0    20.0   130.0")
    assert table("in/empty.png", "--threshold", "-5") == []


def test_parquet_has_the_rows_of_the_csv_file(album):
    rows = table("in", "--labels", "labels.txt")
    printed("in", "--labels", "labels.txt", "-o", "boxes.parquet")
    written = pq.read_table("boxes.parquet")
    assert written.select(["file", "label"]).to_pylist() == [{"file": r["file"], "label": r["label"]} for r in rows]
    assert boxes(written.to_pylist()) == boxes(rows)
    assert written["score"].to_pylist() == pytest.approx([1, 0.9, 0.9])
    printed("in/empty.png", "-o", "none.parquet")
    assert pq.read_table("none.parquet") == written[:0]


def test_a_picture_is_the_photograph_with_frames_and_captions(album):
    printed("in", "-o", "drawn")
    assert np.array_equal(cv2.imread("drawn/empty.png"), cv2.imread("in/empty.png"))
    picture = cv2.imread("drawn/more/two.png")
    changed = (picture != cv2.imread("in/more/two.png")).any(axis=-1)
    assert changed[80:113, [60, 92]].all()
    assert changed[[80, 112], 60:93].all()
    assert changed[75, 60:80].all()
    assert not changed[81:112, 61:92].any()
    assert not changed[113:].any()
    assert picture[112, 60].tolist() != picture[40, 8].tolist()


def test_labels_may_leave_out_only_the_background(album):
    Path("labels.txt").write_text("none\nred\nblue\n")
    assert table("in/one.png", "--labels", "labels.txt")[0]["label"] == "blue"
    Path("labels.txt").write_text("red\n")
    assert_names(failure("in", "--labels", "labels.txt"), "1 labels", "3 classes")


def test_arrays_and_npz_files_keep_the_raw_table(album):
    x = planes(np.asarray(Image.open("in/more/two.png")))[None].astype("float32")
    np.save("x.npy", x)
    want = nnlib.load("out").predict(x)
    np.testing.assert_array_equal(predicted("x.npy"), want)
    np.testing.assert_array_equal(predicted("in/more/two.png", "--resize", "none"), want)
    assert f"'detections' {want.shape}" in printed("x.npy")
    for options in ["-o", "y.png"], ["-o", "y.csv"], ["-o", "y.parquet"], ["--threshold", "0.1"]:
        assert_names(failure("x.npy", *options), "give image files")
    assert_names(failure("in", "--threshold", "0.1", "-o", "y.npz", status=2), "stay raw")


def test_what_cannot_be_drawn_is_refused(album):
    assert_names(failure("in", "-o", "y.png"), "one picture, not 3")
    assert_names(failure("in", "-o", "in", status=2), "also an input")
    edit(("    return [", "    float(image.sum())\n    return ["))
    assert_names(failure("in/one.png", "-o", "y.png"), "only calls layers")
    caffe_net((3, 4, 6))
    assert_names(failure("in/one.png", "--threshold", "0.5"), "DetectionOutput")


def test_what_an_edited_predict_gives_is_not_taken_for_boxes(album):
    edit(("nn.predict(forward, p, image)", "nn.predict(forward, p, image) * [1, 1, 1, 64, 64, 64, 64]"))
    assert "'detections' (1, 1, " in printed("in/one.png")
    assert_names(failure("in/one.png", "-o", "y.csv"), "unedited `predict`")


def test_an_ssd_that_also_segments_keeps_its_pictures(album):
    translated(net_file(Path(SSD).read_text(), layer("Softmax", "", "image", "classes")))
    assert "give --threshold" in printed("in", "-o", "drawn")
    with Image.open("drawn/one.png") as picture:
        assert (picture.mode, picture.size) == ("P", (64, 64))
    printed("in", "-o", "drawn", "--threshold", "0.5")
    with Image.open("drawn/one.png") as picture:
        assert picture.size == (320, 64)


def faster_rcnn(boxes_per_region, info=3):
    def convolution(top, count):
        return layer("Convolution", f"convolution_param {{ num_output: {count} kernel_size: 1 }}", "features", top)

    def dense(top, count):
        return layer("InnerProduct", f"inner_product_param {{ num_output: {count} }}", "pooled", top)

    anchors = "ratio: 0.5 ratio: 1 ratio: 2 scale: 4 scale: 9 min_size: 0 post_nms_topn: 30"
    path = net_file(
        data("data", 1, 3, 224, 224) + data("im_info", 1, info),
        layer("Pooling", "pooling_param { pool: AVE kernel_size: 16 stride: 16 }", "data", "features"),
        convolution("objectness", 12) + convolution("shifts", 24),
        layer("Proposal", f"proposal_param {{ {anchors} }}", "objectness shifts im_info", "rois"),
        layer(
            "ROIPooling",
            "roi_pooling_param { pooled_h: 2 pooled_w: 2 spatial_scale: 0.0625 }",
            "features rois",
            "pooled",
        ),
        dense("moves", 4 * boxes_per_region) + dense("logits", 3) + layer("Softmax", "", "logits", "chances"),
    )
    blobs = random_blobs(path)
    weights = weights_file(blobs | {name: [blob / 5 for blob in blobs[name]] for name in ("moves", "shifts")})
    translated(path, weights=weights)
    return path, weights


def smooth_photo(path, height, width):
    pixels = cv2.resize(photo(path, 6, 8, seed=height), (width, height), interpolation=cv2.INTER_CUBIC)
    cv2.imwrite(path, pixels)
    return pixels


def detect_by_opencv(files, pixels, size, threshold):
    blob = cv2.dnn.blobFromImage(pixels, 1 / 255, size[::-1])
    scale = size[0] / len(pixels)
    inputs = {"data": blob, "im_info": np.float32([[*size, scale]])}
    rois, scores, deltas = opencv(*files, inputs, ["rois", "chances", "moves"])
    return detectors.second_stage(rois[:, 1:] / scale, scores, deltas, pixels.shape, threshold)


@pytest.mark.parametrize("boxes_per_region", [3, 2], ids=["for each class", "class-agnostic"])
def test_faster_rcnn_against_opencv_and_plain_loops(boxes_per_region):
    files = faster_rcnn(boxes_per_region)
    sizes = {"in/a.png": ((150, 200), (600, 800)), "in/b.png": ((400, 80), (1000, 200))}
    photos = {name: smooth_photo(name, *size) for name, (size, _) in sizes.items()}
    rows = table("in", "--scale", "1/255", "--threshold", "0.05")
    for name, (_, resized) in sizes.items():
        want = detect_by_opencv(files, photos[name], resized, 0.05)
        assert 3 < len(want) < 60
        np.testing.assert_allclose(numbers(row for row in rows if row["file"] == name), want, atol=0.01)
    assert_names(printed("in", "--threshold", "2", "-o", "drawn"), "shorter side of 600", "nothing scores 2", "2 pic")


def test_faster_rcnn_with_a_given_size_or_im_info():
    files = faster_rcnn(3)
    want = detect_by_opencv(files, smooth_photo("a.png", 112, 112), (224, 224), 0.05)
    options = ["--scale", "1/255", "--threshold", "0.05"]
    Path("info.csv").write_text("224,224,2\n")
    np.testing.assert_allclose(numbers(table("a.png", "info.csv", *options)), want, atol=0.01)
    want = detect_by_opencv(files, smooth_photo("a.png", 112, 160), (336, 480), 0.05)
    np.testing.assert_allclose(numbers(table("a.png", "--resize", "336x480", *options)), want, atol=0.01)


@pytest.mark.parametrize(("count", "want"), [(3, [200, 600, 2]), (6, [200, 600, 2, 4, 2, 4])])
def test_im_info_is_made_for_the_photograph(count, want, monkeypatch):
    faster_rcnn(3, count)
    photo("a.png", 100, 150)
    given = []
    predict = nnlib.Net.predict
    monkeypatch.setattr(nnlib.Net, "predict", lambda net, x: given.append(x["im_info"].tolist()) or predict(net, x))
    printed("a.png", "--resize", "200x600", "--scale", "1/255")
    assert given == [[want]]


def test_an_argmax_is_drawn_in_class_colours_and_counted_by_its_labels():
    x = normal((1, 3, 4, 5))
    caffe_net(x.shape[1:], "ArgMax", "argmax_param { axis: 1 }")
    np.save("x.npy", x)
    assert "(--pixels classes)" in printed("x.npy", "-o", "y.png")
    with Image.open("y.png") as picture:
        assert (picture.mode, np.asarray(picture).tolist()) == ("P", x[0].argmax(axis=0).tolist())
    Path("labels.txt").write_text("sky\nroad\ntree\n")
    assert f"{(x.argmax(axis=1) == 1).mean():.4f}     1 road" in printed("x.npy", "--labels", "labels.txt")
    caffe_net(x.shape[1:], "ArgMax", "argmax_param { axis: 1 out_max_val: true }")
    assert "(--pixels stretch)" in printed("x.npy", "-o", "y.png")


def test_an_argmax_of_keras_is_drawn_in_class_colours():
    x = normal((1, 4, 5, 3))
    translated(saved(chain(keras, x.shape[1:], lambda y: keras.ops.argmax(y, -1)), "model.keras"))
    np.save("x.npy", x)
    printed("x.npy", "-o", "y.png")
    with Image.open("y.png") as picture:
        assert (picture.mode, np.asarray(picture).tolist()) == ("P", x[0].argmax(axis=-1).tolist())
