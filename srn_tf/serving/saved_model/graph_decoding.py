"""Image bytes to upright pixels inside the served graph, as `tfrecords_tools.images` does it.

Memory is bounded by an image's declared size: one copy of its 8-bit pixels, or two if it is turned.
"""

import functools
from collections.abc import Callable

import tensorflow as tf

from srn_tf.serving.saved_model import graph_orientation
from srn_tf.serving.saved_model.graph_bytes import after, before, number, octets
from tfrecords_tools.images import opening, tones

MAX_WHOLE_PIXELS = 64_000_000
"""A PNG or a progressive JPEG has to be decoded at full size, so its limit is lower."""
MAX_SIDE = 65_535

OK, EMPTY, UNSUPPORTED, OVERSIZED, DAMAGED, DEEP = range(6)
MESSAGES = (
    "",
    "empty image",
    "unsupported format: send JPEG or PNG",
    f"image over the limit of {opening.MAX_PIXELS:,} pixels ({MAX_WHOLE_PIXELS:,} for PNG and "
    f"progressive JPEG), or of {MAX_SIDE:,} a side",
    "damaged image",
    "16-bit image that uses little of its range: send it with 8 bits",
)

_JPEG, _PNG = b"\xff\xd8\xff", b"\x89PNG"
_JPEG_RATIOS = (1, 2, 4, 8)
_PIXELS_PER_STRIP = 2**20
_DECODED_AT_ONCE = 4
_PNG_SIZE_AT, _PNG_DEPTH_AT = 16, 24

Decoded = tuple[tf.Tensor, tf.Tensor]
"""A status, and uint8 [size, size, 3]."""


def _by_strips(
    pixels: tf.Tensor, work: Callable[[tf.Tensor], tf.Tensor], dtype: tf.DType
) -> tf.Tensor:
    """Joins `work` of each strip of rows, so that only a strip is ever held in a wider type."""
    height, width = tf.shape(pixels)[0], tf.shape(pixels)[1]
    rows = tf.maximum(_PIXELS_PER_STRIP // tf.maximum(width, 1024), 1)

    def in_a_loop() -> tf.Tensor:
        def step(index: tf.Tensor, done: tf.TensorArray) -> list[object]:
            return [index + 1, done.write(index, work(pixels[index * rows : (index + 1) * rows]))]

        count = (height + rows - 1) // rows
        start = [0, tf.TensorArray(dtype, count, infer_shape=False)]
        _, done = tf.while_loop(lambda index, _: index < count, step, start, parallel_iterations=1)
        return done.concat()

    return tf.cond(height <= rows, lambda: work(pixels), in_a_loop)


def _resized(pixels: tf.Tensor, height: tf.Tensor | int, width: int) -> tf.Tensor:
    return tf.cast(tf.image.resize(pixels, [height, width], antialias=True) + 0.5, tf.uint8)


def _fit(
    pixels: tf.Tensor, size: int, flatten: Callable[[tf.Tensor], tf.Tensor] = tf.identity
) -> tf.Tensor:
    """Pillow's bilinear resize: across, then down, rounding after each."""

    def across(strip: tf.Tensor) -> tf.Tensor:
        flat = tf.ensure_shape(flatten(strip), (None, None, 3))
        return _resized(flat, tf.shape(strip)[0], size)

    def resize() -> tf.Tensor:
        narrow = tf.ensure_shape(_by_strips(pixels, across, tf.uint8), (None, size, 3))
        return _resized(narrow, size, size)

    fits = tf.reduce_all(tf.shape(pixels)[:2] == size)
    return tf.ensure_shape(tf.cond(fits, lambda: flatten(pixels), resize), (size, size, 3))


def _refused(status: int | tf.Tensor, size: int) -> Decoded:
    return tf.convert_to_tensor(status), tf.zeros((size, size, 3), tf.uint8)


def _jpeg(data: tf.Tensor, size: int) -> Decoded:
    shape = tf.image.extract_jpeg_shape(data, tf.int64)[:2]
    header, several_scans = graph_orientation.jpeg_header(data)

    def decode() -> Decoded:
        at_ratio = functools.partial(tf.io.decode_jpeg, data, 3, dct_method="INTEGER_ACCURATE")
        allowed = tf.reduce_min(shape) // size >= _JPEG_RATIOS[1:]
        branches = [functools.partial(at_ratio, ratio=ratio) for ratio in _JPEG_RATIOS]
        pixels = tf.switch_case(tf.reduce_sum(tf.cast(allowed, tf.int32)), branches)
        turned = graph_orientation.upright(pixels, graph_orientation.jpeg_orientation(header))
        return OK, _fit(turned, size)

    limit = tf.where(several_scans, MAX_WHOLE_PIXELS, opening.MAX_PIXELS)
    over = tf.reduce_prod(shape) > tf.cast(limit, tf.int64)
    return tf.cond(over, lambda: _refused(OVERSIZED, size), decode)


def _background(rgba: tf.Tensor) -> tf.Tensor:
    """255, or 0 behind white artwork."""

    def coverage(strip: tf.Tensor) -> tf.Tensor:
        alpha = tf.cast(strip[..., 3], tf.int64)
        light = tf.cast(tf.reduce_min(strip[..., :3], axis=-1) >= tones.LIGHT, tf.int64)
        return tf.stack([tf.reduce_sum(alpha * light), tf.reduce_sum(alpha)])[None]

    sums = tf.cast(tf.reduce_sum(_by_strips(rgba, coverage, tf.int64), axis=0), tf.float64)
    return tf.where(sums[0] > tones.LIGHT_SHARE * sums[1], 0, 255)


def _over(background: tf.Tensor, rgba: tf.Tensor) -> tf.Tensor:
    alpha = tf.cast(rgba[..., 3:], tf.int32)
    mixed = tf.cast(rgba[..., :3], tf.int32) * alpha + background * (255 - alpha)
    return tf.cast((mixed + 127) // 255, tf.uint8)


def _png(data: tf.Tensor, size: int) -> Decoded:
    depth, colour_type = tf.unstack(octets(data, _PNG_DEPTH_AT, 2))

    def decode(channels: int) -> Decoded:
        pixels = tf.io.decode_png(data, channels)
        turned = graph_orientation.upright(pixels, graph_orientation.png_orientation(data))
        flatten = functools.partial(_over, _background(pixels)) if channels == 4 else tf.identity

        def is_unfilled() -> tf.Tensor:
            highest, lowest = tf.reduce_max(pixels[..., :3]), tf.reduce_min(pixels[..., :3])
            return (highest < tones.UNFILLED) | (highest - lowest <= tones.FEWEST_LEVELS)

        unfilled = tf.cond(depth == 16, is_unfilled, lambda: False)
        return tf.where(unfilled, DEEP, OK), _fit(turned, size, flatten)

    def within_limits() -> Decoded:
        # Asked for an alpha that the file lacks, TensorFlow makes a wrong one below 8 bits a pixel.
        has_alpha = (colour_type >= 4) | (after(before(data, b"IDAT"), b"tRNS") != b"")
        return tf.cond(has_alpha, lambda: decode(4), lambda: decode(3))

    shape = number(tf.reshape(octets(data, _PNG_SIZE_AT, 8), (2, 4)))
    over = (tf.reduce_max(shape) > MAX_SIDE) | (tf.reduce_prod(shape) > MAX_WHOLE_PIXELS)
    return tf.cond(over, lambda: _refused(OVERSIZED, size), within_limits)


def _decode_one(data: tf.Tensor, size: int) -> Decoded:
    """A damaged image raises an error."""

    def other() -> Decoded:
        return _refused(tf.where(data == b"", EMPTY, UNSUPPORTED), size)

    is_jpeg, is_png = (tf.strings.substr(data, 0, len(magic)) == magic for magic in (_JPEG, _PNG))
    branch = tf.where(is_jpeg, 0, tf.where(is_png, 1, 2))
    return tuple(
        tf.switch_case(branch, [lambda: _jpeg(data, size), lambda: _png(data, size), other])
    )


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
    dataset = dataset.map(decode, _DECODED_AT_ONCE).ignore_errors().batch(count + 1)
    rows, statuses, pixels = dataset.get_single_element()
    statuses = tf.tensor_scatter_nd_update(tf.fill([count + 1], DAMAGED), rows[:, None], statuses)
    places = tf.scatter_nd(rows[:, None], tf.range(tf.size(rows)), [count + 1])
    return tf.gather(pixels, places[:-1]), statuses[:-1]
