"""The record format: schema, manifest, image decoding, writing, reading and episode sampling.

This package imports no TensorFlow, Keras or Beam, so commands and Beam workers start fast.
"""
