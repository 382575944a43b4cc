"""Batch norm and convolution, as the backbones share them."""
