"""Holds the served graph's decoder against Pillow's."""

import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, PngImagePlugin

from srn_tf.serving.saved_model import graph_decoding
from tests.helpers import ROOT, encode, picture
from tests.tfrecords_tools.test_images import deep_png, png_claiming
from tfrecords_tools.images import decoding

SIZE = 24
NOISE = np.random.default_rng(0).integers(0, 256, (300, 300, 4), np.uint8)


@pytest.fixture(scope="module")
def decode():
    inputs = [tf.TensorSpec([None], tf.string)]
    function = tf.function(
        lambda data: graph_decoding.decode_batch(data, SIZE), inputs, autograph=False
    )
    return lambda data: [output.numpy() for output in function(tf.constant(data, tf.string))]


def assert_agree(decode, data):
    (pixels,), (status,) = decode([data])
    assert status == graph_decoding.OK
    difference = np.abs(pixels.astype(int) - decoding.load(data, SIZE))
    assert difference.max() <= 2 and difference.mean() < 0.6


@given(
    st.sampled_from(
        ["JPEG/RGB", "JPEG/L", "JPEG/CMYK", "PNG/RGB", "PNG/RGBA", "PNG/LA", "PNG/P", "PNG/1"]
    ),
    st.integers(1, 300),
    st.integers(1, 300),
    st.integers(0, 9),
    st.sampled_from("<>"),
)
def test_both_decoders_give_the_same_pixels(decode, form, height, width, orientation, endian):
    (kind, mode), exif = form.split("/"), Image.Exif()
    exif.endian, exif[0x010F], exif[decoding.ORIENTATION_TAG] = endian, "Maker", orientation
    assert_agree(
        decode, encode(Image.fromarray(NOISE[:height, :width]).convert(mode), kind, exif=exif)
    )


@pytest.mark.parametrize(
    "xmp", [b'<x tiff:Orientation="6"/>', b"<tiff:Orientation>8</tiff:Orientation>"]
)
def test_orientation_in_xmp(decode, xmp):
    assert_agree(decode, encode(NOISE[:40, :50, :3], "JPEG", xmp=xmp))


def test_a_second_image_in_the_file_does_not_turn_the_first(decode):
    exif = Image.Exif()
    exif[decoding.ORIENTATION_TAG] = 6
    assert_agree(
        decode, encode(NOISE[:40, :50, :3], "JPEG") + encode(NOISE[:9, :9, :3], "JPEG", exif=exif)
    )


def test_a_bad_image_fails_only_its_own_row(decode):
    good, jpeg = encode(picture("a", 0, SIZE)), encode(NOISE[..., :3], "JPEG")
    frame = jpeg.index(b"\xff\xc0") + 5
    cases = [
        (b"", graph_decoding.EMPTY),
        (encode(picture("a", 0), "WEBP"), graph_decoding.UNSUPPORTED),
        (jpeg[: len(jpeg) // 2], graph_decoding.DAMAGED),
        (good, graph_decoding.OK),
        (good[:-99], graph_decoding.DAMAGED),
        (b"\xff\xd8\xff", graph_decoding.DAMAGED),
        (png_claiming(9000, 9000), graph_decoding.OVERSIZED),
        (jpeg[:frame] + b"\xf0\x00\xf0\x00" + jpeg[frame + 4 :], graph_decoding.OVERSIZED),
    ]
    pixels, statuses = decode([data for data, _ in cases])
    assert statuses.tolist() == [status for _, status in cases]
    np.testing.assert_array_equal(pixels[3], picture("a", 0, SIZE))
    assert decode([b"\x89PNG"])[1].tolist() == [graph_decoding.DAMAGED]


def test_real_camera_and_editor_files(decode, real_data):
    paths = [p for p in real_data.glob("image-formats/*/*") if p.suffix in (".jpg", ".png")]
    assert len(paths) > 150
    pixels, statuses = decode([path.read_bytes() for path in paths])
    errors = {
        p.name: np.abs(x.astype(int) - decoding.load(p, SIZE)).max()
        for p, x in zip(paths, pixels, strict=True)
    }
    assert not statuses.any()
    assert {name: error for name, error in errors.items() if error > 2} == {}


def exif_of(orientation):
    exif = Image.Exif()
    exif[decoding.ORIENTATION_TAG] = orientation
    return exif


@given(
    st.sampled_from([None, 0, 1, 6]), st.sampled_from([None, 3, 8]), st.booleans(), st.booleans()
)
def test_orientation_in_a_pngs_text_chunks(decode, in_exif, in_xmp, deflated, international):
    info = PngImagePlugin.PngInfo()
    add = info.add_itxt if international else info.add_text
    if in_exif is not None:
        block = exif_of(in_exif).tobytes()
        add(
            "Raw profile type exif",
            f"\nexif\n{len(block):8}\n{block[:9].hex()}\n{block[9:].hex()}\n",
            zip=deflated,
        )
    if in_xmp:
        info.add_itxt("XML:com.adobe.xmp", f'<x tiff:Orientation="{in_xmp}"/>', zip=deflated)
    assert_agree(decode, encode(NOISE[:40, :50, :3], pnginfo=info))


def test_xmp_counts_only_in_the_first_image_and_only_without_exif(decode):
    xmp, pixels = b'<x tiff:Orientation="6"/>', NOISE[:40, :50, :3]
    assert_agree(decode, encode(pixels, "JPEG", xmp=xmp, exif=exif_of(0)))
    assert_agree(decode, encode(pixels, "JPEG") + encode(pixels, "JPEG", xmp=xmp))
    assert_agree(decode, encode(pixels, "JPEG", xmp=xmp, progressive=True, comment=b"\xff\xda\x00"))


@given(st.integers(0, 255), st.integers(1, 60), st.sampled_from([30, 1100]))
def test_artwork_on_transparency_gets_the_same_background(decode, lightest, spread, height):
    colours = np.maximum(lightest - NOISE[:, :40, :3].astype(int) % spread, 0).astype(np.uint8)
    assert_agree(decode, encode(np.resize(np.dstack([colours, NOISE[:, :40, 3]]), (height, 40, 4))))


@given(st.sampled_from([1, 4, 16, 64, 128, 257]), st.sampled_from([0, 20_000]), st.booleans())
def test_a_deep_png_agrees_or_has_an_error(decode, gain, offset, grey):
    samples = np.minimum(NOISE[:30, :30, :3].astype(int) * gain + offset, 65535).astype(np.uint16)
    data = encode(samples[..., 0]) if grey else deep_png(samples)
    if gain > 64 or decode([data])[1][0] != graph_decoding.DEEP:
        assert_agree(decode, data)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak memory from /proc")
def test_small_files_of_huge_images_keep_under_a_cap(tmp_path):
    progressive = encode(NOISE[..., :3], "JPEG", progressive=True)
    frame = progressive.index(b"\xff\xc2") + 5
    files = {
        "tall": encode(Image.new("L", (1, 1_000_000))),
        "thin": encode(Image.new("L", (1, 65_000))),
        "wide": encode(Image.new("L", (65_000, 1))),
        "large": encode(Image.new("LA", (7900, 7900)), compress_level=1),
        "progressive": progressive[:frame] + b"\x3d\xb8" * 2 + progressive[frame + 4 :],
    }
    for name, data in files.items():
        (tmp_path / name).write_bytes(data)
    program = """
import pathlib, re, sys, tensorflow as tf
from srn_tf.serving.saved_model.graph_decoding import decode_batch
peak = lambda: int(re.search(r"VmHWM:\\s*(\\d+)", pathlib.Path("/proc/self/status").read_text())[1])
strings = tf.TensorSpec([None], tf.string)
decode = tf.function(lambda data: decode_batch(data, 224), [strings], autograph=False)
decode([b""])
before = peak()
_, statuses = decode([pathlib.Path(path).read_bytes() for path in sys.argv[1:]])
print(*statuses.numpy(), (peak() - before) // 1024)
"""
    words = [sys.executable, "-c", program, *(tmp_path / name for name in files)]
    *statuses, megabytes = map(int, subprocess.check_output(words, cwd=ROOT).split())
    assert statuses == [
        graph_decoding.OVERSIZED,
        *[graph_decoding.OK] * 3,
        graph_decoding.OVERSIZED,
    ]
    assert megabytes < 600
