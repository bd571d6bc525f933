"""The samples and the other options of low precision, as the command line and Python take them."""

import struct
import zlib

import numpy as np
import pytest
import tiny_models
from tiny_models import normal, save

import ingot

GOOD = normal(2, 16)
BAD_ARRAYS = {
    "empty": (GOOD[:0], "it is empty"),
    "misshapen": (GOOD[:, :15], r"has shape \[2, 15\]"),
    "of another rank": (GOOD[0], "give it 2 dimensions"),
    "of a wider type": (GOOD.astype(np.float64), "convert it to float32"),
    "NaN": (np.where(np.arange(16) == 3, np.float32("nan"), GOOD), "element 3 of .* is NaN"),
    "infinite": (np.where(np.arange(16) == 5, np.float32("-inf"), GOOD), "element 5 of .* is infinite"),
}


def build(model, **options):
    return ingot.build(model, device="ref", precision="fp16", **options)


def write_png(path, pixels):
    """From uint8 [height, width, 3]."""

    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    header = struct.pack(">IIBBBBB", pixels.shape[1], pixels.shape[0], 8, 2, 0, 0, 0)
    rows = zlib.compress(b"".join(b"\0" + row.tobytes() for row in pixels))
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", rows) + chunk(b"IEND", b""))


@pytest.mark.parametrize("fault", BAD_ARRAYS)
def test_a_bad_sample_is_refused_by_name(fault, tmp_path):
    array, message = BAD_ARRAYS[fault]
    with pytest.raises(ingot.Error, match=f"sample 1: .*{message}"):
        build(tiny_models.dense(), calibrate=iter([{"x": GOOD}, array]))
    np.save(tmp_path / "a.npy", GOOD)
    np.savez(tmp_path / "b.npz", x=array)
    with pytest.raises(ingot.Error, match=f"b.npz: .*{message}"):
        build(tiny_models.dense(), calibrate=tmp_path)


@pytest.mark.parametrize(
    ("name", "contents", "message"),
    [
        ("a.npy", b"", "a.npy is empty"),
        ("a.npz", b"PK\3\4", "a.npz"),
        ("a.npy", b"text", "a.npy"),
        ("a.jpg", b"text", 'a.jpg is an image, but input "x" is float32[batch, 16]'),
        ("a.txt", b"text", "samples holds no samples"),
    ],
)
def test_a_bad_file_stops_the_build(name, contents, message, cli, tmp_path):
    (tmp_path / "samples").mkdir()
    (tmp_path / "samples" / name).write_bytes(contents)
    model = save(tiny_models.dense(), tmp_path / "model.onnx")
    assert message in cli("build", model, "-o", tmp_path / "out", "--calibrate", tmp_path / "samples", status=2).stderr
    assert not (tmp_path / "out").exists()


def test_a_damaged_image_is_refused_by_name(tmp_path):
    write_png(tmp_path / "a.png", np.zeros((4, 4, 3), np.uint8))
    (tmp_path / "b.png").write_bytes((tmp_path / "a.png").read_bytes()[:40])
    with pytest.raises(ingot.Error, match=r"b\.png is not a whole"):
        build(tiny_models.identity("float32", [1, 3, 8, 8]), calibrate=tmp_path)


def test_several_inputs_go_by_name():
    rows = normal(2, 3)
    with pytest.raises(ingot.Error, match="sample 0: it is one array, but the model takes 2 inputs"):
        build(tiny_models.sum_and_difference(), calibrate=[rows])
    with pytest.raises(ingot.Error, match='sample 0: input "b" is missing'):
        build(tiny_models.sum_and_difference(), calibrate=[{"a": rows}])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"calibrate": []}, "holds no samples"),
        ({"calibrate": {"x": GOOD}}, "must be a path or an iterable"),
        ({"calibrate": "no/such/folder"}, "no/such/folder"),
        ({"calibrate": [GOOD], "mean": 0.5}, "are for image files"),
        ({"std": [1, 0, 1]}, "must be positive"),
        ({"calibrator": "best"}, "choose auto, minmax"),
        ({"weights": "int3"}, "choose int8 or int4"),
        ({"max_error": 0.1}, "measured on samples"),
        ({"max_error": -1}, "must be a positive number"),
        ({"keep_fp32": ["fc", "f"]}, '"f" matches no node'),
        ({"keep_fp32": 3}, "must be a string"),
    ],
)
def test_a_bad_option_is_refused(options, message):
    with pytest.raises(ingot.Error, match=message):
        build(tiny_models.dense(), **options)


@pytest.mark.parametrize("flag", ["--calibrate=x", "--keep-fp32=fc", "--weights=int8", "--max-error=1", "--mean=0"])
def test_an_engine_keeps_what_it_was_built_with(flag, cli, tmp_path):
    build(tiny_models.dense()).save(tmp_path / "model.ingot")
    assert f"leave {flag.split('=')[0]} out" in cli("inspect", tmp_path / "model.ingot", flag, status=2).stderr
