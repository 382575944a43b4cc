import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageOps

from tests.helpers import encode, picture
from tfrecords_tools.images import decoding

CLEAN = picture("a", 0, 32)


def difference(left, right):
    return np.abs(left.astype(int) - right).mean()


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("kind", ["PNG", "TIFF", "WEBP"])
def test_an_oriented_image_is_shown_as_a_viewer_shows_it(kind, orientation):
    exif = Image.Exif()
    exif[decoding.ORIENTATION_TAG] = orientation
    stored = CLEAN[:20]
    upright = ImageOps.exif_transpose(Image.open(io.BytesIO(encode(stored, exif=exif))))
    found = decoding.load(encode(stored, kind, exif=exif, lossless=True), 16)
    np.testing.assert_array_equal(found, decoding.load(encode(upright), 16))


@pytest.mark.parametrize("kind", ["JPEG", "HEIF", "AVIF", "GIF", "BMP"])
def test_other_formats_give_the_clean_image(kind):
    assert difference(decoding.load(encode(CLEAN, kind, quality=95), 32), CLEAN) < 8


def test_cmyk_gives_the_clean_image():
    cmyk = encode(Image.fromarray(CLEAN).convert("CMYK"), "JPEG", quality=98)
    assert difference(decoding.load(cmyk, 32), CLEAN) < 3


@pytest.mark.parametrize("kind", ["PNG", "TIFF"])
def test_sixteen_bit_grey_is_scaled_not_clipped(kind):
    grey = CLEAN[..., 0]
    found = decoding.load(encode(grey.astype(np.uint16) * 257, kind), 32)
    np.testing.assert_array_equal(found, np.dstack([grey] * 3))


def test_transparency_is_shown_over_white():
    alpha = np.repeat([0, 255], 16).astype(np.uint8) * np.ones((32, 1), np.uint8)
    found = decoding.load(encode(np.dstack([CLEAN, alpha])), 32)
    assert (found[:, :16] == 255).all()
    np.testing.assert_array_equal(found[:, 16:], CLEAN[:, 16:])


def png_claiming(width, height):
    data = encode(CLEAN)
    chunk = b"IHDR" + struct.pack(">II", width, height) + data[24:29]
    return data[:12] + chunk + struct.pack(">I", zlib.crc32(chunk)) + data[33:]


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (b"", "empty"),
        (b"hello", "not an image"),
        (b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 1 1\n", "not an image"),
        (encode(CLEAN, "JPEG")[:-150], "damaged"),
        (encode(CLEAN)[:-200], "damaged"),
        (png_claiming(16_000, 16_000), "limit"),
        (png_claiming(100_000, 100_000), "limit"),
        (np.zeros((4, 4, 3)), "uint8"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_unusable_image_gives_its_reason(data, reason):
    with pytest.raises(decoding.UnreadableImageError, match=reason):
        decoding.load(data, 16)


def test_load_each_keeps_the_order():
    inputs = [b"" if n % 7 == 0 else picture("a", n) for n in range(100)]
    for given, found in zip(inputs, decoding.load_each(inputs, 16), strict=True):
        assert found == "empty file" if isinstance(given, bytes) else (found == given).all()


def test_real_camera_and_editor_files(real_data):
    root = real_data / "image-formats"
    paths = [p for p in root.glob("*/*") if p.suffix not in ("", ".README")]
    found = {path.name: decoding.load(path, 64) for path in paths}
    assert len(found) > 150
    for turned in (3, 6, 8):
        assert difference(found[f"Landscape_{turned}.jpg"], found["Landscape_1.jpg"]) < 6
    for suffix in ("avif", "bmp", "gif", "jpg", "tif", "webp"):
        assert difference(found[f"hopper.{suffix}"], found["hopper.png"]) < 6
    assert difference(found["pil_sample_cmyk.jpg"], found["pil_sample_rgb.jpg"]) < 25
