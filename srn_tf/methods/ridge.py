"""R2D2 of Bertinetto et al. (2019), "Meta-learning with Differentiable Closed-form Solvers"."""

import numpy as np

from srn_tf.methods.arrays import Array, products
from srn_tf.methods.baseline import Baseline, Linear
from srn_tf.methods.method import Support


class RidgeRegression(Baseline):
    """Least squares onto one-hot labels; also MetaOptNet-RR. `strength` is the penalty λ."""

    def fit(self, support: Support, unlabelled: Array = None) -> Linear:
        """W = (XᵀX + λI)⁻¹XᵀY, which equals Xᵀ(XXᵀ + λI)⁻¹Y: the smaller system is solved."""
        scales = np.sqrt(support.weights)[..., None]
        inputs = support.codes * scales
        targets = support.one_hot * scales
        images, width = inputs.shape[1:]
        penalty = self.strength * np.eye(min(images, width), dtype=np.float32)
        if images <= width:
            return Linear(np.linalg.solve(products(inputs, inputs) + penalty, targets).mT @ inputs)
        return Linear(np.linalg.solve(inputs.mT @ inputs + penalty, inputs.mT @ targets).mT)
