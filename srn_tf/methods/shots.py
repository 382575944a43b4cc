"""The one correction for classes of unequal shots."""

from srn_tf.methods.arrays import Array, namespace


def excess_distance(variance: Array, shots: Array) -> Array:
    """How much further every query lies from a K-shot mean than from the class's true mean.

    That is s²/K in squared distance, where s² is the variance within a class. Unless it is taken
    off, small classes lose to large ones.
    """
    return variance / namespace(shots).maximum(shots, 1)


def variance_of_unit_codes(mean_norms: Array, shots: Array) -> Array:
    """Estimates s² [..., 1] from classes [..., classes] that are means of unit vectors.

    K unit vectors whose mean has the squared length `mean_norms` scatter around it by
    K (1 - `mean_norms`).
    """
    xp = namespace(mean_norms, shots)
    scatter = xp.sum(shots * (1 - mean_norms), axis=-1, keepdims=True)
    freedom = xp.sum(xp.maximum(shots - 1, 0), axis=-1, keepdims=True)
    return scatter / xp.maximum(freedom, 1)
