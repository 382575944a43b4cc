"""Conv-4-64 of Vinyals et al. (2016), "Matching Networks for One Shot Learning"."""

from typing import Any

from srn_tf.backbones.backbone import Backbone, Tensor
from srn_tf.backbones.conv_norm import ConvNorm


class Conv4(Backbone):
    """Four blocks of 3x3 convolution, batch norm, ReLU and max pooling; 112,832 parameters."""

    def __init__(self, image_size: int, **kwargs: Any) -> None:
        super().__init__(image_size, **kwargs)
        self.blocks = [
            ConvNorm(inputs, 64, relu=True, pool=True, dtype=self.dtype_policy)
            for inputs in (3, 64, 64, 64)
        ]
        self.map_shape = (image_size // 16, image_size // 16, 64)

    def features(self, images: Tensor, training: bool, seed: Tensor) -> Tensor:
        """Returns the last feature map, [batch, size // 16, size // 16, 64]."""
        for block in self.blocks:
            images = block(images, training=training)
        return images
