"""Conv-4-64 of Vinyals et al. (2016), "Matching Networks for One Shot Learning"."""

import math
from typing import Any

from keras import ops

from srn_tf.backbones.backbone import Backbone, Tensor
from srn_tf.backbones.layers.conv_norm import ConvNorm, pooled_side


class Conv4(Backbone):
    """Four blocks of 3x3 convolution, batch norm, ReLU and 2x2 pooling; 112,832 parameters.

    The first three pool by the maximum. The last averages, and keeps an odd last row and column.
    Above 87 px it averages more widely, so that the embedding stays within 5 x 5 x 64.
    """

    def __init__(self, image_size: int, **kwargs: Any) -> None:
        super().__init__(image_size, **kwargs)
        self.blocks = [
            ConvNorm(inputs, 64, relu=True, pool=depth < 3, dtype=self.dtype_policy)
            for depth, inputs in enumerate((3, 64, 64, 64))
        ]
        side = pooled_side(pooled_side(pooled_side(image_size)))
        self.last_pool = max(2, math.ceil(side / 5))
        side = math.ceil(side / self.last_pool)
        self.map_shape = (side, side, 64)

    def features(self, images: Tensor, training: bool, seed: Tensor) -> Tensor:
        """Returns the last feature map, [batch, *map_shape]."""
        for block in self.blocks:
            images = block(images, training=training)
        return ops.average_pool(images, self.last_pool, self.last_pool, "same")
