"""Image bytes to upright pixels inside the served graph, as `tfrecords_tools.images` does it."""

import functools

import tensorflow as tf

from tfrecords_tools.images import decoding

MAX_PNG_PIXELS = 64_000_000
"""A PNG has to be decoded at full size, so its limit is lower than a JPEG's."""

OK, EMPTY, UNSUPPORTED, OVERSIZED, DAMAGED = range(5)
MESSAGES = (
    "",
    "empty image",
    "unsupported format: send JPEG or PNG",
    f"image over the limit of {decoding.MAX_PIXELS:,} pixels ({MAX_PNG_PIXELS:,} for PNG)",
    "damaged image",
)

_JPEG, _PNG = b"\xff\xd8\xff", b"\x89PNG"
_JPEG_RATIOS = (1, 2, 4, 8)


def _before(data: tf.Tensor, marker: bytes) -> tf.Tensor:
    return tf.compat.v1.strings.split([data], marker, 1).values[0]


def _after(data: tf.Tensor, marker: bytes) -> tf.Tensor:
    """What follows the first `marker`; empty if there is none."""
    length = tf.strings.length(data)
    start = tf.minimum(tf.strings.length(_before(data, marker)) + len(marker), length)
    return tf.strings.substr(data, start, length)


def _octets(data: tf.Tensor, start: tf.Tensor | int, count: int) -> tf.Tensor:
    """int64 [count], padded with zeros past the end."""
    start = tf.minimum(tf.cast(start, tf.int64), tf.cast(tf.strings.length(data), tf.int64))
    padded = tf.strings.substr(data, tf.cast(start, tf.int32), count) + bytes(count)
    return tf.ensure_shape(tf.cast(tf.io.decode_raw(padded, tf.uint8)[:count], tf.int64), [count])


def _number(octets: tf.Tensor, big_endian: tf.Tensor | bool) -> tf.Tensor:
    weights = tf.constant([256**place for place in range(octets.shape[-1])], tf.int64)
    return tf.reduce_sum(octets * tf.where(big_endian, weights[::-1], weights), axis=-1)


def _exif_orientation(tiff: tf.Tensor) -> tf.Tensor:
    """The orientation in the first directory of an EXIF block; 0 if it has none."""
    head = _octets(tiff, 0, 8)
    big = head[0] == ord("M")
    directory = _octets(tiff, _number(head[4:], big), 2 + 64 * 12)
    entries = tf.reshape(directory[2:], (64, 12))
    real = tf.range(64, dtype=tf.int64) < _number(directory[:2], big)
    wanted = real & (_number(entries[:, :2], big) == decoding.ORIENTATION_TAG)
    is_long = _number(entries[:, 2:4], big) == 4
    values = tf.where(is_long, _number(entries[:, 8:], big), _number(entries[:, 8:10], big))
    return tf.reduce_max(values * tf.cast(wanted, tf.int64))


def _upright(pixels: tf.Tensor, data: tf.Tensor, exif: tf.Tensor) -> tf.Tensor:
    """Turns the image as its `exif` block says or, as in Pillow, else as XMP in `data` says."""
    xmp = _after(data, b"tiff:Orientation")

    def turn() -> tf.Tensor:
        text = _octets(xmp, 0, 3)
        digit = tf.where(text[0] == ord(">"), text[1], text[2]) - ord("0")
        tagged = _exif_orientation(exif)
        orientation = tf.where(tagged > 0, tagged, digit)
        orientation = tf.where((orientation >= 1) & (orientation <= 8), orientation, 1)
        transpose, across, down = tf.unstack(
            tf.gather(tf.constant(list(decoding.ORIENTATIONS.values())), orientation - 1)
        )
        turned = tf.transpose(pixels, tf.where(transpose, [1, 0, 2], [0, 1, 2]))
        return tf.reverse(turned, tf.boolean_mask([0, 1], [down, across]))

    return tf.cond(tf.strings.length(exif) + tf.strings.length(xmp) > 0, turn, lambda: pixels)


def _fit(pixels: tf.Tensor, size: int) -> tf.Tensor:
    """Pillow's bilinear resize: across, then down, rounding after each."""
    pixels = tf.ensure_shape(pixels, (None, None, 3))

    def resize() -> tf.Tensor:
        result = pixels
        for shape in ([tf.shape(pixels)[0], size], [size, size]):
            result = tf.cast(tf.image.resize(result, shape, antialias=True) + 0.5, tf.uint8)
        return result

    fits = tf.reduce_all(tf.shape(pixels)[:2] == size)
    return tf.ensure_shape(tf.cond(fits, lambda: pixels, resize), (size, size, 3))


def _jpeg(data: tf.Tensor, shape: tf.Tensor, size: int) -> tf.Tensor:
    decode = functools.partial(tf.io.decode_jpeg, data, 3, dct_method="INTEGER_ACCURATE")
    allowed = tf.reduce_min(shape) // size >= _JPEG_RATIOS[1:]
    branches = [functools.partial(decode, ratio=ratio) for ratio in _JPEG_RATIOS]
    pixels = tf.switch_case(tf.reduce_sum(tf.cast(allowed, tf.int32)), branches)
    # Metadata starts before the first scan. The EXIF block may hold a thumbnail's scan itself.
    head = tf.strings.substr(data, 0, tf.strings.length(_before(data, b"\xff\xda\x00")) + 2**17)
    has_exif = tf.strings.length(_after(_before(head, b"\xff\xda\x00"), b"Exif\0\0")) > 0
    return _fit(_upright(pixels, head, tf.where(has_exif, _after(head, b"Exif\0\0"), b"")), size)


def _png(data: tf.Tensor, size: int) -> tf.Tensor:
    def on_white() -> tf.Tensor:
        rgba = tf.io.decode_png(data, 4)
        ink = tf.cast(255 - rgba[..., :3], tf.int32) * tf.cast(rgba[..., 3:], tf.int32)
        return 255 - tf.cast((ink + 127) // 255, tf.uint8)

    # Asked for an alpha that the file lacks, TensorFlow makes a wrong one below 8 bits a pixel.
    has_alpha = _octets(data, 25, 1)[0] >= 4
    has_alpha |= _after(_before(data, b"IDAT"), b"tRNS") != b""
    pixels = tf.cond(has_alpha, on_white, lambda: tf.io.decode_png(data, 3))
    big, little = _after(data, b"eXIfMM\0*"), _after(data, b"eXIfII*\0")
    exif = tf.where(big != b"", b"MM\0*" + big, tf.where(little != b"", b"II*\0" + little, b""))
    return _fit(_upright(pixels, data, exif), size)


def _decode_one(data: tf.Tensor, size: int) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns (status, pixels). A damaged image raises an error instead."""

    def refuse(status: int | tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        return tf.convert_to_tensor(status), tf.zeros((size, size, 3), tf.uint8)

    def jpeg() -> tuple[tf.Tensor, tf.Tensor]:
        shape = tf.image.extract_jpeg_shape(data, tf.int64)[:2]
        over = tf.reduce_prod(shape) > decoding.MAX_PIXELS
        return tf.cond(over, lambda: refuse(OVERSIZED), lambda: (OK, _jpeg(data, shape, size)))

    def png() -> tuple[tf.Tensor, tf.Tensor]:
        shape = _number(tf.reshape(_octets(data, 16, 8), (2, 4)), True)
        over = tf.reduce_prod(tf.cast(shape, tf.float64)) > MAX_PNG_PIXELS
        return tf.cond(over, lambda: refuse(OVERSIZED), lambda: (OK, _png(data, size)))

    def other() -> tuple[tf.Tensor, tf.Tensor]:
        return refuse(tf.where(data == b"", EMPTY, UNSUPPORTED))

    is_jpeg, is_png = (tf.strings.substr(data, 0, len(magic)) == magic for magic in (_JPEG, _PNG))
    branch = tf.where(is_jpeg, 0, tf.where(is_png, 1, 2))
    return tuple(tf.switch_case(branch, [jpeg, png, other]))


def decode_batch(encoded: tf.Tensor, size: int) -> tuple[tf.Tensor, tf.Tensor]:
    """Maps strings [batch] to (uint8 [batch, size, size, 3], statuses [batch]).

    A decoder's error would fail the batch, and with it other clients' requests. A graph has no
    try/except, but a dataset can drop the rows that fail; those are then reported as damaged.
    """
    count = tf.size(encoded, tf.int64)
    rows = tf.range(count + 1)  # The extra, empty image keeps the result from being empty.
    dataset = tf.data.Dataset.from_tensor_slices((rows, tf.concat([encoded, [b""]], 0)))
    decode = tf.autograph.experimental.do_not_convert(
        lambda row, data: (row, *_decode_one(data, size))
    )
    dataset = dataset.map(decode, num_parallel_calls=4).ignore_errors().batch(count + 1)
    rows, statuses, pixels = dataset.get_single_element()
    statuses = tf.tensor_scatter_nd_update(tf.fill([count + 1], DAMAGED), rows[:, None], statuses)
    places = tf.scatter_nd(rows[:, None], tf.range(tf.size(rows)), [count + 1])
    return tf.gather(pixels, places[:-1]), statuses[:-1]
