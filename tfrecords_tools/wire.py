"""The bytes of a shard: `tf.train.Example` messages in TFRecord frames, without TensorFlow."""

import struct
from collections.abc import Iterator
from typing import IO

import google_crc32c
import numpy as np

HEADER_BYTES, FOOTER_BYTES = 12, 4


def _checksum(data: bytes) -> bytes:
    """TFRecord's masked CRC-32C."""
    crc = google_crc32c.value(data)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


def frame(payload: bytes) -> bytes:
    """Wraps a payload as one record."""
    length = struct.pack("<Q", len(payload))
    return b"".join((length, _checksum(length), payload, _checksum(payload)))


def unframe(record: bytes) -> bytes:
    """Returns a record's payload. Raises ValueError if a checksum fails."""
    payload = record[HEADER_BYTES:-FOOTER_BYTES]
    stored = record[8:HEADER_BYTES] + record[-FOOTER_BYTES:]
    if stored != _checksum(record[:8]) + _checksum(payload):
        raise ValueError("a record fails its checksum")
    return payload


def payloads(file: IO[bytes]) -> Iterator[bytes]:
    """Yields the payload of each record in a TFRecord file."""
    while header := file.read(HEADER_BYTES):
        if header[8:] != _checksum(header[:8]):
            raise ValueError("a record's length fails its checksum")
        yield unframe(header + file.read(struct.unpack("<Q", header[:8])[0] + FOOTER_BYTES))


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)


def field(number: int, payload: bytes) -> bytes:
    """A length-delimited protobuf field."""
    return bytes([number << 3 | 2]) + _varint(len(payload)) + payload


def _feature(name: bytes, value: bytes | int) -> bytes:
    if isinstance(value, int):
        feature = field(3, field(1, _varint(value)))  # Feature.int64_list
    else:
        feature = field(1, field(1, value))  # Feature.bytes_list
    return field(1, field(1, name) + field(2, feature))


def encode_example(pixels: np.ndarray, class_name: str) -> bytes:
    """Serialises an image. The raw pixels come last, so reading them needs no parser."""
    features = (
        _feature(b"class_name", class_name.encode()),
        _feature(b"image_size", len(pixels)),
        _feature(b"image", pixels.tobytes()),
    )
    return field(1, b"".join(features))


def example_pixels(payload: bytes, size: int) -> np.ndarray:
    """The uint8 [size, size, 3] image of a payload from `encode_example`."""
    return np.frombuffer(payload, np.uint8)[-size * size * 3 :].reshape(size, size, 3)
