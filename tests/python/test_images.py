"""Image files as inputs and as samples, with Pillow as the reference."""

from pathlib import Path

import numpy as np
import pytest
import tiny_models
from onnx import helper
from pictures import DEVIATION, MEAN, NORMALISING, SIDE, SIZES, by_pillow, classifier, normalised, picture, write
from tiny_models import identity, relative_l2, save

import ingot

Image, ImageOps = pytest.importorskip("PIL.Image"), pytest.importorskip("PIL.ImageOps")

RULES = ["stretch", "stretch,bicubic", "crop", "crop=0.875,bicubic", "crop=31", "pad", "pad=114,bicubic"]
ORIENTATION = 0x112


@pytest.fixture
def run_on(cli, tmp_path):
    """The first output of a model or an engine for one file."""

    def run(model, path, *flags):
        if not isinstance(model, Path):
            model = save(model, tmp_path / "model.onnx")
        (output,) = cli.json("run", model, "--device=cpu", "--input", f"x={path}", *flags)["outputs"]
        return np.array(output["values"], output["dtype"]).reshape(output["shape"])

    return run


@pytest.fixture
def seen(run_on):
    return lambda path, channels=3: run_on(identity("uint8", [1, "height", "width", channels]), path)[0]


def assert_like_pillow(actual, expected):
    difference = np.abs(actual.astype(int) - expected)
    assert difference.max() <= 1
    assert difference.mean() < 0.05


@pytest.mark.parametrize("rule", RULES)
def test_an_engine_resizes_as_pillow_does(rule):
    engine = ingot.build(identity("uint8", [1, SIDE, SIDE, 3]), device="cpu", resize=rule)
    for size in SIZES:
        pixels = picture(*size)
        assert_like_pillow(engine.run({"x": pixels[None]})["y"][0], by_pillow(pixels, SIDE, rule))


@pytest.mark.parametrize("rule", RULES)
def test_the_host_and_the_engine_give_the_same_numbers(rule, run_on, cli, tmp_path):
    pixels = picture(97, 131)
    path = write(tmp_path / "a.png", pixels)
    model = identity("float32", [1, 3, SIDE, SIDE])
    ingot.build(model, device="cpu").save(tmp_path / "plain.ingot")
    on_host = run_on(tmp_path / "plain.ingot", path, *NORMALISING, "--resize", rule)
    levels = np.rint((on_host[0].transpose(1, 2, 0) * DEVIATION + MEAN) * 255)
    assert_like_pillow(levels, by_pillow(pixels, SIDE, rule))
    np.testing.assert_allclose(on_host, normalised(levels[None]), atol=1e-6)
    for sizes in ((), ("--shape=source_height=97", "--shape=source_width=131")):
        np.testing.assert_allclose(run_on(model, path, *NORMALISING, "--resize", rule, *sizes), on_host, atol=1e-6)


def test_a_crop_that_is_not_square_keeps_the_proportions():
    pixels = picture(60, 60)
    engine = ingot.build(identity("uint8", [1, 10, 20, 3]), device="cpu", resize="crop=0.5")
    expected = Image.fromarray(pixels).resize((40, 40), Image.Resampling.BILINEAR).crop((10, 15, 30, 25))
    assert_like_pillow(engine.run({"x": pixels[None]})["y"][0], np.asarray(expected))


@pytest.mark.parametrize(
    ("flags", "dtype", "shape"),
    [
        ("", "float32", ["batch", 3, SIDE, SIDE]),
        ("--mean=0.5", "uint8", ["batch", SIDE, SIDE, 3]),
        ("--resize=none", "uint8", ["batch", SIDE, SIDE, 3]),
        ("--resize=crop", "uint8", ["batch", "source_height", "source_width", 3]),
        (
            "--resize=pad --shape=source_height=9 --shape=source_width=1..5..50",
            "uint8",
            ["batch", 9, "source_width", 3],
        ),
        ("--calibrate=a.png --std=0.5", "float32", ["batch", 3, SIDE, SIDE]),
        ("--calibrate=a.png --std=0.5 --resize=none", "uint8", ["batch", SIDE, SIDE, 3]),
    ],
)
def test_what_an_engine_takes_also_after_a_refit(flags, dtype, shape, cli, tmp_path):
    write(tmp_path / "a.png", picture(9, 30))
    save(classifier(), tmp_path / "model.onnx")
    cli("build", "model.onnx", "-o", "old.ingot", "--device=ref", *flags.split(), cwd=tmp_path)
    cli("refit", "old.ingot", "model.onnx", "-o", "new.ingot", "--device=ref", "--calibrate=a.png", cwd=tmp_path)
    for name in ("old.ingot", "new.ingot"):
        (taken,) = cli.json("inspect", name, "--device=ref", cwd=tmp_path)["inputs"]
        assert (taken["dtype"], taken["shape"]) == (dtype, shape)
    cli("verify", "new.ingot", "--device=cpu", "--input=images=a.png", cwd=tmp_path)


@pytest.mark.parametrize("flags", [(), ("--calibrate=a.png",), ("--resize=none",)])
def test_a_file_is_stretched_and_normalised_as_the_engine_was_told(flags, cli, run_on, tmp_path):
    pixels = picture(40, 33)
    path = write(tmp_path / "a.png", pixels)
    save(identity("float32", [2, 3, SIDE, SIDE]), tmp_path / "x.onnx")
    cli("build", "x.onnx", "-o", "x.ingot", "--device=cpu", *NORMALISING, *flags, cwd=tmp_path)
    expected = normalised(np.stack([by_pillow(pixels, SIDE, "stretch")] * 2))
    assert relative_l2(run_on(tmp_path / "x.ingot", path), expected) < 3e-3


def test_samples_of_an_engine_that_takes_pixels_are_files_or_pixels(cli, tmp_path):
    photos = [picture(*size) for size in SIZES[:2]]
    (tmp_path / "photos").mkdir()
    for index, pixels in enumerate(photos):
        write(tmp_path / "photos" / f"{index}.png", pixels)
    options = {"device": "cpu", "mean": MEAN, "std": DEVIATION, "resize": "crop=0.5"}
    wide, from_files, from_arrays = (
        ingot.build(classifier(), **options, **more).run({"images": photos[0][None]})["logits"]
        for more in (
            {},
            {"precision": "int8", "calibrate": tmp_path / "photos"},
            {"precision": "int8", "calibrate": [pixels[None] for pixels in photos]},
        )
    )
    np.testing.assert_array_equal(from_files, from_arrays)
    assert 0 < relative_l2(from_files, wide) < 0.05
    flags = "--device=cpu", "--precision=int8", "--calibrate", tmp_path / "photos", "--resize=crop=0.5", "--layers"
    assert cli.json("verify", save(classifier(), tmp_path / "model.onnx"), *flags, *NORMALISING)["passed"]


@pytest.mark.parametrize("ending", ["jpg", "png"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_an_image_is_turned_upright(orientation, ending, seen, tmp_path):
    exif = Image.Exif()
    exif.endian = "<>"[orientation % 2]
    exif[0x10F], exif[ORIENTATION] = "a maker", orientation
    path = write(tmp_path / f"a.{ending}", picture(10, 21), exif=exif)
    expected = np.asarray(ImageOps.exif_transpose(Image.open(path)))
    assert expected.shape[0] == (10 if orientation < 5 else 21)
    np.testing.assert_array_equal(seen(path), expected)


@pytest.mark.parametrize("tiff", [b"", b"MM\0*\xff\xff\xff\xff", b"II*\0\x08\0\0\0\xff\xff\x12\x01\x03\0"])
def test_damaged_exif_data_is_passed_over(tiff, seen, tmp_path):
    plain = write(tmp_path / "a.jpg", picture(10, 21))
    np.testing.assert_array_equal(
        seen(write(tmp_path / "b.jpg", picture(10, 21), exif=b"Exif\0\0" + tiff)), seen(plain)
    )


def test_samples_are_turned_upright_too(tmp_path):
    exif = Image.Exif()
    exif[ORIENTATION] = 6
    pixels = picture(30, 50)
    for name, stored, options in (("upright", pixels, {}), ("turned", np.rot90(pixels), {"exif": exif})):
        ingot.quantize(classifier(), tmp_path / name, calibrate=write(tmp_path / "a.png", stored, **options))
    assert (tmp_path / "upright").read_bytes() == (tmp_path / "turned").read_bytes()


@pytest.mark.parametrize(
    ("mode", "ending", "options"),
    [
        *((mode, "png", {}) for mode in ("1", "L", "LA", "P", "RGBA")),
        ("P", "png", {"transparency": 3}),
        *((mode, "bmp", {}) for mode in ("L", "P", "RGB")),
        *((mode, "JPEG", {}) for mode in ("L", "CMYK")),
        ("RGB", "jpg", {"progressive": True}),
    ],
)
def test_colours_are_those_on_a_white_page(mode, ending, options, seen, tmp_path):
    path = tmp_path / f"a.{ending}"
    image = Image.fromarray(picture(12, 20, 4))
    (image.convert("RGB").quantize(8) if mode == "P" else image.convert(mode)).save(path, **options)
    stored = Image.open(path).convert("RGBA")
    shown = Image.alpha_composite(Image.new("RGBA", stored.size, "white"), stored)
    slack = 3 if mode == "CMYK" else 1
    np.testing.assert_allclose(seen(path), np.asarray(shown.convert("RGB")), atol=slack)
    np.testing.assert_allclose(seen(path, 1)[..., 0], np.asarray(shown.convert("L")), atol=slack)
    np.testing.assert_allclose(seen(path, 4), np.asarray(stored), atol=slack)


def test_sixteen_bits_are_scaled_to_eight(seen, tmp_path):
    levels = picture(12, 20, 1)
    path = write(tmp_path / "a.png", levels[..., 0].astype(np.uint16) * 257)
    np.testing.assert_array_equal(seen(path), levels.repeat(3, 2))


@pytest.mark.parametrize(
    ("shape", "flags", "message"),
    [
        ([1, 3, 8, 8], "--resize=zoom", "--resize zoom: write none, or stretch, crop or pad"),
        ([1, 3, 8, 8], "--resize=crop,nearest", "bilinear or bicubic"),
        ([1, 3, 8, 8], "--resize=crop=0", "give the share that is kept"),
        ([1, 3, 8, 8], "--resize=crop=7", "less than the 8 pixels"),
        ([1, 3, 8, 8], "--resize=pad=256", "from 0 to 255"),
        ([1, 3, 8, 8], "--mean=1,2", "--mean has 2 numbers"),
        ([1, 3, 8, 8], "--resize=pad --shape=source_width=0", "at least 1 pixel"),
        ([1, 3, 8, 8], "--resize=pad --shape=source_width=5", "has shape [1, 40, 60, 3]"),
        ([1, 3, 8, 8], "--resize=pad --calibrate=a.npy", 'a.npy: input "x" is float32[1, 3, 8, 8], but with --resize'),
        ([1, 3, "h", "w"], "--resize=crop", "is h by w; fix both with --shape"),
        ([1, 5, 8, 8], "--resize=crop", 'the model takes "x" float32[1, 5, 8, 8]'),
        ([1, 64], "", 'a.jpg is an image, but input "x" is float32[1, 64]'),
    ],
)
def test_a_bad_option_is_refused(shape, flags, message, cli, tmp_path):
    write(tmp_path / "a.jpg", picture(40, 60))
    np.save(tmp_path / "a.npy", tiny_models.normal(1, 3, 8, 8))
    model = save(identity("float32", shape), tmp_path / "model.onnx")
    assert message in cli("run", model, "--input=x=a.jpg", *flags.split(), cwd=tmp_path, status=2).stderr


def test_a_mask_lines_up_with_its_image_but_is_not_normalised(run_on, tmp_path):
    shapes = {"x": [1, 3, SIDE, SIDE], "mask": [1, 1, SIDE, SIDE]}
    inputs = [tiny_models.value(name, "float32", shape) for name, shape in shapes.items()]
    nodes = [helper.make_node("Sub", ["x", "mask"], ["y"])]
    model = tiny_models.make_model(nodes, inputs, [tiny_models.value("y", "float32", shapes["x"])])
    path = write(tmp_path / "a.png", picture(50, 90, 1)[..., 0])
    result = run_on(model, path, f"--input=mask={path}", "--resize=crop=0.5", "--mean=0.25")
    np.testing.assert_allclose(result, np.full(shapes["x"], -0.25), atol=1e-6)


@pytest.mark.parametrize("ending", ["jpg", "png", "bmp"])
def test_an_image_that_is_cut_short_is_refused(ending, cli, tmp_path):
    path = write(tmp_path / f"a.{ending}", picture(40, 60))
    path.write_bytes(path.read_bytes()[:-300])
    model = save(identity("float32", [1, 3, 8, 8]), tmp_path / "model.onnx")
    assert f"a.{ending} is not a whole" in cli("run", model, f"--input=x={path}", status=2).stderr


def test_an_engine_that_takes_pixels_keeps_its_rule(cli, tmp_path):
    ingot.build(identity("float32", [1, 3, 8, 8]), device="cpu", resize="crop").save(tmp_path / "a.ingot")
    path = write(tmp_path / "a.png", picture(9, 9))
    assert (
        "leave --resize out" in cli("run", tmp_path / "a.ingot", f"--input=x={path}", "--resize=pad", status=2).stderr
    )


@pytest.mark.parametrize(("mean", "is_warned"), [("123.7,116.3,103.5", True), ("0.5", False)])
def test_a_mean_in_levels_is_warned_of_once(cli, tmp_path, mean, is_warned):
    model = save(identity("float32", [1, 3, SIDE, SIDE]), tmp_path / "model.onnx")
    cli("build", model, "-o", tmp_path / "model.ingot", "--device", "ref")
    image = write(tmp_path / "x.png", picture(SIDE, SIDE))
    for source in (model, tmp_path / "model.ingot"):
        result = cli("run", source, "--device", "ref", "--input", f"x={image}", "--mean", mean)
        assert result.stderr.count("divide both by 255") == is_warned


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (np.zeros((1, 3, 8, 8), np.float32), "--mean, --std and --resize make it take uint8 pixels"),
        (np.zeros((1, 3, 8, 8), np.uint8), "transpose NCHW to NHWC"),
    ],
)
def test_an_array_that_is_not_pixels_is_told_why(cli, tmp_path, array, message):
    model, engine = save(identity("float32", [1, 3, 8, 8]), tmp_path / "model.onnx"), tmp_path / "model.ingot"
    cli("build", model, "-o", engine, "--device=cpu", "--mean", "0.5")
    np.save(tmp_path / "x.npy", array)
    assert message in cli("run", engine, "--device=cpu", "--input", f"x={tmp_path / 'x.npy'}", status=2).stderr
