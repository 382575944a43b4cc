"""DINOv2 (Oquab et al., 2023) as flat matrix products, with the weights that keras-hub loads.

A model folder then loads without keras-hub, and the norms and layer scales fold into the matrices.
"""

from typing import Any, Self

import keras
import numpy as np
from keras import ops

from srn_tf.backbones.backbone import Backbone, Tensor
from srn_tf.methods.method import Block


def _standardise(tokens: Tensor) -> Tensor:
    """Layer norm without its scale and offset, which are folded into the next projection."""
    wide = ops.cast(tokens, "float32")
    centred = wide - ops.mean(wide, axis=-1, keepdims=True)
    variance = ops.mean(ops.square(centred), axis=-1, keepdims=True)
    return ops.cast(centred * ops.rsqrt(variance + 1e-6), tokens.dtype)


def _gelu(values: Tensor) -> Tensor:
    """The exact GELU, in the spelling that TensorFlow fuses into the product before it."""
    return 0.5 * values * (1 + ops.erf(values * 0.5**0.5))


class Projection(keras.layers.Layer):
    """A dense layer that starts empty, because its weights are always loaded."""

    def __init__(self, inputs: int, outputs: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.kernel = self.add_weight(shape=(inputs, outputs), initializer="zeros")
        self.bias = self.add_weight(shape=(outputs,), initializer="zeros")
        self.built = True

    def call(self, rows: Tensor) -> Tensor:
        """Maps [rows, inputs] to [rows, outputs]."""
        return ops.add(ops.matmul(rows, self.kernel), self.bias)  # Unlike `+`, this is fused.

    def copy(self, dense: Any, norm: Any = None, gain: Any = 1.0) -> None:
        """Takes over a keras-hub layer, with the `norm` before it and the `gain` after it."""
        kernel = np.reshape(dense.kernel.numpy(), self.kernel.shape)
        bias = dense.bias.numpy().ravel()
        if norm is not None:
            kernel, bias = norm.gamma.numpy()[:, None] * kernel, bias + norm.beta.numpy() @ kernel
        self.set_weights([kernel * gain, bias * gain])


class TransformerBlock(keras.layers.Layer):
    """Attention and a two-layer perceptron, on tokens laid out as [batch * length, width].

    Attributes:
        kept: the tokens of an image that are computed and returned; None for all.
    """

    def __init__(self, width: int, heads: int, hidden: int, length: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.heads = heads
        self.length = length
        self.kept: np.ndarray | None = None
        self.query, self.key, self.value, self.merge = (
            Projection(width, width, dtype=self.dtype_policy) for _ in range(4)
        )
        self.expand = Projection(width, hidden, dtype=self.dtype_policy)
        self.contract = Projection(hidden, width, dtype=self.dtype_policy)
        self.built = True

    def _kept_rows(self, rows: Tensor) -> Tensor:
        if self.kept is None:
            return rows
        by_image = ops.reshape(rows, (-1, self.length, rows.shape[-1]))
        return ops.reshape(ops.take(by_image, self.kept, axis=1), (-1, rows.shape[-1]))

    def call(self, tokens: Tensor) -> Tensor:
        """Returns [batch * kept tokens, width]."""
        width, normed = tokens.shape[-1], _standardise(tokens)

        def by_head(rows: Tensor, length: int = self.length) -> Tensor:
            shape = (-1, length, self.heads, width // self.heads)
            return ops.transpose(ops.reshape(rows, shape), (0, 2, 1, 3))

        count = self.length if self.kept is None else len(self.kept)
        queries = by_head(self.query(self._kept_rows(normed)), count)
        affinity = ops.matmul(queries, ops.swapaxes(by_head(self.key(normed)), 2, 3))
        mixed = ops.matmul(ops.softmax(affinity), by_head(self.value(normed)))
        merged = self.merge(ops.reshape(ops.transpose(mixed, (0, 2, 1, 3)), (-1, width)))
        tokens = self._kept_rows(tokens) + merged
        return tokens + self.contract(_gelu(self.expand(_standardise(tokens))))

    def copy(self, layer: Any) -> None:
        """Takes over a keras-hub `DINOV2Layer`."""
        attention = layer.attention.attention
        head_width = self.query.bias.shape[0] // self.heads
        self.query.copy(attention.query_dense, layer.norm1, head_width**-0.5)
        self.key.copy(attention.key_dense, layer.norm1)
        self.value.copy(attention.value_dense, layer.norm1)
        self.merge.copy(attention.output_dense, gain=layer.layer_scale1.lambda1.numpy())
        self.expand.copy(layer.mlp.fc1, layer.norm2)
        self.contract.copy(layer.mlp.fc2, gain=layer.layer_scale2.lambda1.numpy())


class Dinov2(Backbone):
    """The embedding is the class token, then the mean of the patches in the middle of the image.

    The patches carry colour and print, which tell look-alike products apart, but they carry the
    background too. They count half here, and validation sets their weight in a trained head.

    Three more blocks of features follow it, at no further cost. Earlier layers know more of shape,
    print and texture: the middle's mean after three quarters of the depth; how that differs from
    top to bottom and from left to right; and its mean at half the depth.
    """

    convolves = False

    def __init__(
        self,
        image_size: int,
        patch: int,
        width: int,
        depth: int,
        heads: int,
        hidden: int,
        **kwargs: Any,
    ) -> None:
        super().__init__(image_size, **kwargs)
        self.patch = patch
        self.length = (image_size // patch) ** 2 + 1

        def zeros(*shape: int) -> keras.Variable:
            return self.add_weight(shape=shape, initializer="zeros")

        self.patch_kernel, self.positions = zeros(patch, patch, 3, width), zeros(self.length, width)
        self.scale, self.offset = zeros(width), zeros(width)
        self.blocks = [
            TransformerBlock(width, heads, hidden, self.length, dtype=self.dtype_policy)
            for _ in range(depth)
        ]
        side = image_size // patch
        middle = slice(side // 4, side - side // 4)
        central = np.arange(1, self.length).reshape(side, side)[middle, middle]
        self.blocks[-1].kept = self._kept = np.append(0, central)
        self.map_shape = (1, 1, 2 * width)
        self.optional_width = width
        self._central = central.ravel()
        down, across = np.sign(np.indices(central.shape) - (len(central) - 1) / 2).reshape(2, -1)
        self._poolings = np.array([np.ones(central.size), down, across], np.float32) / central.size

    @property
    def feature_blocks(self) -> tuple[Block, ...]:
        """The priors were chosen on six kinds of photo."""
        width = self.optional_width
        return (
            Block(width, 1.0),
            Block(width, 0.4),
            Block(width, 0.6),
            Block(2 * width, 1.3),
            Block(width, 0.25),
        )

    def _pooled_middle(self, flat: Tensor, poolings: np.ndarray) -> Tensor:
        """Maps all tokens to [batch, poolings * width] weighted sums of the central patches."""
        width = flat.shape[-1]
        central = ops.take(ops.reshape(flat, (-1, self.length, width)), self._central, axis=1)
        pooled = ops.matmul(ops.cast(poolings, flat.dtype), _standardise(central))
        return ops.reshape(pooled, (-1, len(poolings) * width))

    def _embed_patches(self, images: Tensor) -> Tensor:
        """Maps images to [batch, patches, width]."""
        patch, side = self.patch, self.image_size // self.patch
        whole = images[:, : side * patch, : side * patch]
        grid = ops.transpose(ops.reshape(whole, (-1, patch, side, 3 * patch)), (0, 2, 1, 3))
        kernel = ops.reshape(self.patch_kernel, (3 * patch**2, -1))
        return ops.matmul(ops.reshape(grid, (-1, side**2, 3 * patch**2)), kernel)

    def features(self, images: Tensor, training: bool, seed: Tensor) -> Tensor:
        """Returns [batch, 6 * width]."""
        width = self.positions.shape[-1]
        patches = ops.pad(self._embed_patches(images), ((0, 0), (1, 0), (0, 0)))
        flat = ops.reshape(patches + self.positions, (-1, width))
        by_depth = []
        for block in self.blocks:
            by_depth.append(flat)
            # Keeping every block's activations for an episode of photos would take over 20 GB.
            flat = keras.remat(block)(flat) if training else block(flat)
        normed = _standardise(flat) * self.scale + self.offset
        tokens = ops.reshape(normed, (-1, len(self._kept), width))
        depth = len(self.blocks)
        features = [
            tokens[:, 0],
            0.5 * ops.mean(tokens[:, 1:], axis=1),
            self._pooled_middle(by_depth[3 * depth // 4], self._poolings),
            self._pooled_middle(by_depth[depth // 2], self._poolings[:1]),
        ]
        return ops.concatenate(features, axis=-1)

    @staticmethod
    def settings_for(hub: Any) -> dict[str, Any] | None:
        """The constructor's arguments for a keras-hub backbone; None if it is not of this form."""
        if type(hub).__name__ != "DINOV2Backbone" or hub.num_register_tokens or hub.use_swiglu_ffn:
            return None
        return {
            "patch": hub.patch_size,
            "width": hub.hidden_dim,
            "depth": hub.num_layers,
            "heads": hub.num_heads,
            "hidden": hub.intermediate_dim,
        }

    def copy(self, hub: Any) -> Self:
        """Takes over a keras-hub backbone. The class token and patch bias join the positions."""
        embeddings, projection = hub.embeddings, hub.embeddings.patch_embeddings.projection
        positions = embeddings.interpolated_position_embeddings.numpy()[0]
        positions[0] += embeddings.cls_token.numpy().ravel()
        positions[1:] += projection.bias.numpy()
        self.positions.assign(positions)
        self.patch_kernel.assign(projection.kernel)
        self.scale.assign(hub.layernorm.gamma)
        self.offset.assign(hub.layernorm.beta)
        for block, layer in zip(self.blocks, hub.encoder.layers, strict=True):
            block.copy(layer)
        return self
