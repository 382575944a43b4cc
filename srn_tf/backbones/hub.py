"""Any other image backbone of keras-hub, such as a ResNet or a ViT."""

import re
from typing import Any

from keras import ops

from srn_tf.backbones.backbone import Backbone, Tensor
from tfrecords_tools.common.errors import UserError


def _names_code(value: Any) -> bool:
    """Whether a configuration holds a serialised object, which Keras would import to rebuild."""
    if isinstance(value, dict):
        return "class_name" in value or any(map(_names_code, value.values()))
    return isinstance(value, list | tuple) and any(map(_names_code, value))


def has_class_token(hub: Any) -> bool:
    """Whether a transformer's first token stands for the image. Swin's is its top left corner."""
    return any(re.search("(cls|class)_token", weight.path) for weight in hub.weights)


class HubBackbone(Backbone):
    """The embedding is a transformer's class token, or the mean of its tokens or feature map."""

    def __init__(
        self,
        image_size: int,
        class_name: str,
        config: dict[str, Any],
        pixel_mean: list[float],
        pixel_deviation: list[float],
        class_token: bool = True,
        **kwargs: Any,
    ) -> None:
        import keras_hub

        super().__init__(image_size, **kwargs)
        kind: Any = getattr(keras_hub.models, class_name, None)
        known = isinstance(kind, type) and issubclass(kind, keras_hub.models.Backbone)
        if not known or _names_code(config):
            raise UserError(f"{class_name} is not a plain keras-hub image backbone")
        self.pixel_mean, self.pixel_deviation = tuple(pixel_mean), tuple(pixel_deviation)
        self.network = kind.from_config(config | {"dtype": self.dtype_policy.name})
        shape: Any = getattr(self.network.output, "shape", ())
        if len(self.network.inputs) != 1 or len(shape) not in (3, 4):
            raise UserError(f"{class_name} does not map images to tokens or to one feature map")
        self.map_shape = (1, 1, shape[-1])
        self._takes_first_token = class_token and len(shape) == 3

    def features(self, images: Tensor, training: bool, seed: Tensor) -> Tensor:
        """Returns [batch, width]. Fine-tuning leaves the network's batch statistics as they are."""
        named = isinstance(self.network.input, dict)
        inputs = dict.fromkeys(self.network.input, images) if named else images
        outputs = self.network(inputs, training=False)  # Left out, it would be the caller's.
        if self._takes_first_token:
            return outputs[:, 0]
        return ops.mean(outputs, axis=tuple(range(1, len(outputs.shape) - 1)))
