"""Reading strings of bytes inside a graph."""

import tensorflow as tf


def before(data: tf.Tensor, marker: bytes) -> tf.Tensor:
    """What precedes the first `marker`; all of `data` if there is none."""
    return tf.compat.v1.strings.split([data], marker, 1).values[0]


def part(data: tf.Tensor, start: tf.Tensor | int, count: tf.Tensor | int = 2**30) -> tf.Tensor:
    """Up to `count` bytes from `start`, which may lie past the end."""
    length = tf.strings.length(data)
    first = tf.clip_by_value(tf.cast(start, tf.int64), 0, tf.cast(length, tf.int64))
    wanted = tf.clip_by_value(tf.cast(count, tf.int64), 0, 2**30)
    return tf.strings.substr(data, first, wanted)


def after(data: tf.Tensor, marker: bytes) -> tf.Tensor:
    """What follows the first `marker`; empty if there is none."""
    return part(data, tf.strings.length(before(data, marker)) + len(marker))


def as_octets(data: tf.Tensor) -> tf.Tensor:
    """int64 [length + 1], ending in a zero, so that it is never empty."""
    return tf.cast(tf.io.decode_raw(data + b"\0", tf.uint8), tf.int64)


def octets(data: tf.Tensor, start: tf.Tensor | int, count: int) -> tf.Tensor:
    """int64 [count], padded with zeros past the end."""
    return tf.ensure_shape(as_octets(part(data, start, count) + bytes(count))[:count], [count])


def number(digits: tf.Tensor, big_endian: tf.Tensor | bool = True) -> tf.Tensor:
    """The number that the last axis of octets spells."""
    weights = tf.constant([256**place for place in range(digits.shape[-1])], tf.int64)
    return tf.reduce_sum(digits * tf.where(big_endian, weights[::-1], weights), axis=-1)
