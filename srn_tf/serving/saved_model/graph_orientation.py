"""Finds a JPEG's or a PNG's orientation inside the served graph, where Pillow would find it."""

import tensorflow as tf

from srn_tf.serving.saved_model.graph_bytes import after, as_octets, before, number, octets, part
from tfrecords_tools.images import decoding

_NONE = -1
_ENTRIES, _ENTRY_BYTES = 64, 12
_LONG = 4
_MOST_EXIF_BYTES = 2**17
_MOST_DEFLATED_BYTES = 2**17
"""Of a text chunk. Inflating can multiply it by a thousand, so a larger one fails its image."""
_MOST_SEGMENTS = 1000
_START_OF_SCAN = 0xDA
_PROGRESSIVE_FRAMES = (0xC2, 0xC6, 0xCA, 0xCE)


def _exif_orientation(tiff: tf.Tensor) -> tf.Tensor:
    """The orientation in the first directory of an EXIF block's octets, or `_NONE`."""
    length = 2 + _ENTRIES * _ENTRY_BYTES
    padded = tf.pad(tiff, [[0, length]])
    big = padded[0] == ord("M")
    offset = number(tf.ensure_shape(padded[4:8], [4]), big)
    start = tf.minimum(offset, tf.size(tiff, tf.int64))
    directory = tf.ensure_shape(padded[start : start + length], [length])
    entries = tf.reshape(directory[2:], (_ENTRIES, _ENTRY_BYTES))
    real = tf.range(_ENTRIES, dtype=tf.int64) < number(directory[:2], big)
    wanted = real & (number(entries[:, :2], big) == decoding.ORIENTATION_TAG)
    is_long = number(entries[:, 2:4], big) == _LONG
    values = tf.where(is_long, number(entries[:, 8:], big), number(entries[:, 8:10], big))
    return tf.reduce_max(tf.where(wanted, values, _NONE))


def _orientation(exif: tf.Tensor, xmp: tf.Tensor) -> tf.Tensor:
    """XMP counts only if the EXIF octets have no orientation at all, not even a wrong one."""
    text = octets(after(xmp, b"tiff:Orientation"), 0, 3)
    digit = tf.where(text[0] == ord(">"), text[1], text[2]) - ord("0")
    absent = tf.constant(_NONE, tf.int64)
    tagged = tf.cond(tf.size(exif) > 8, lambda: _exif_orientation(exif), lambda: absent)
    return tf.where(tagged == _NONE, digit, tagged)


def jpeg_header(data: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns all before the first scan, and whether the image is stored in several scans.

    It steps from segment to segment, since thumbnails and later images have markers of their own.
    """

    def step(start: tf.Tensor, _marker: tf.Tensor, progressive: tf.Tensor) -> list[tf.Tensor]:
        head = octets(data, start, 4)
        is_segment = (head[0] == 0xFF) & (head[1] != 0xFF) & (head[1] != 0)
        marker = tf.where(is_segment, head[1], 0)
        skip = tf.where(is_segment, 2 + number(head[2:]), 1)
        progressive |= tf.reduce_any(marker == _PROGRESSIVE_FRAMES)
        return [
            start + tf.where(marker == _START_OF_SCAN, tf.zeros_like(skip), skip),
            marker,
            progressive,
        ]

    end, marker, progressive = tf.while_loop(
        lambda _start, marker, _progressive: marker != _START_OF_SCAN,
        step,
        [tf.constant(2, tf.int64), tf.constant(0, tf.int64), False],
        maximum_iterations=_MOST_SEGMENTS,
    )
    one_channel_first = octets(data, end + 4, 1)[0] == 1
    return part(data, 0, end), progressive | one_channel_first | (marker != _START_OF_SCAN)


def jpeg_orientation(header: tf.Tensor) -> tf.Tensor:
    """From what `jpeg_header` returns."""
    return _orientation(as_octets(part(after(header, b"Exif\0\0"), 0, _MOST_EXIF_BYTES)), header)


def _chunk(data: tf.Tensor, opening: bytes) -> tf.Tensor:
    """The rest of the PNG chunk whose type and first bytes are `opening`; or nothing."""
    position = tf.strings.length(before(data, opening))
    length = number(octets(data, position - 4, 4))
    return part(data, position + len(opening), length - (len(opening) - 4))


def _inflated(deflated: tf.Tensor) -> tf.Tensor:
    def inflate() -> tf.Tensor:
        with tf.control_dependencies(
            [tf.Assert(tf.strings.length(deflated) <= _MOST_DEFLATED_BYTES, [0])]
        ):
            return tf.io.decode_compressed(deflated, "ZLIB")

    return tf.cond(deflated == b"", lambda: deflated, inflate)


def _text(data: tf.Tensor, keyword: bytes) -> tf.Tensor:
    """The text of a PNG's tEXt, zTXt or iTXt chunk."""

    def read() -> tf.Tensor:
        international = _chunk(data, b"iTXt" + keyword + b"\0")
        body = after(after(part(international, 2), b"\0"), b"\0")  # Past language and translation.
        is_deflated = octets(international, 0, 1)[0] == 1
        deflated = tf.where(is_deflated, body, _chunk(data, b"zTXt" + keyword + b"\0\0"))
        plain = tf.where(is_deflated, b"", body) + _chunk(data, b"tEXt" + keyword + b"\0")
        return plain + _inflated(deflated)

    return tf.cond(after(data, keyword) == b"", lambda: tf.constant(b""), read)


def _from_hexadecimal(profile: tf.Tensor) -> tf.Tensor:
    """The TIFF octets of an ImageMagick profile: three lines of heading, then hexadecimal."""
    body = after(after(after(part(profile, 0, 2 * _MOST_EXIF_BYTES), b"\n"), b"\n"), b"\n")
    packed = tf.strings.lower(tf.strings.regex_replace(body, r"\s", ""))
    characters = as_octets(tf.strings.regex_replace(packed, "^457869660000", ""))  # "Exif\0\0"
    digits = tf.where(characters >= ord("a"), characters - ord("a") + 10, characters - ord("0"))
    pairs = tf.reshape(digits[: tf.size(digits) // 2 * 2], (-1, 2))
    return 16 * pairs[:, 0] + pairs[:, 1]


def png_orientation(data: tf.Tensor) -> tf.Tensor:
    """From its eXIf chunk, from EXIF in a text chunk, or from XMP."""
    big, little = after(data, b"eXIfMM\0*"), after(data, b"eXIfII*\0")
    tiff = tf.where(big != b"", b"MM\0*" + big, tf.where(little != b"", b"II*\0" + little, b""))
    profile = _text(data, b"Raw profile type exif")
    exif = tf.cond(
        (tiff == b"") & (profile != b""),
        lambda: _from_hexadecimal(profile),
        lambda: as_octets(part(tiff, 0, _MOST_EXIF_BYTES)),
    )
    return _orientation(exif, _text(data, b"XML:com.adobe.xmp"))


def upright(pixels: tf.Tensor, orientation: tf.Tensor) -> tf.Tensor:
    """Turns [height, width, channels]; an orientation outside 2 to 8 leaves it as it is."""

    def turn() -> tf.Tensor:
        steps = tf.gather(tf.constant(list(decoding.ORIENTATIONS.values())), orientation - 1)
        transpose, across, down = tf.unstack(steps)
        turned = tf.transpose(pixels, tf.where(transpose, [1, 0, 2], [0, 1, 2]))
        return tf.reverse(turned, tf.boolean_mask([0, 1], [down, across]))

    return tf.cond((orientation > 1) & (orientation <= 8), turn, lambda: pixels)
