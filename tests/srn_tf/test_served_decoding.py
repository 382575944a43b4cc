"""Holds the served graph's decoder against Pillow's."""

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from srn_tf.serving.saved_model import graph_decoding
from tests.helpers import encode, picture
from tests.tfrecords_tools.test_images import png_claiming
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
