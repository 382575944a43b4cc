"""Which enrolled photos an image looks like."""

import numpy as np

from srn_tf.classifying.photo import Photo, Photos, originals
from srn_tf.methods.arrays import unit

NEAREST = 3


def nearest_photos(query: Photo, photos: Photos) -> tuple[str, ...]:
    """The paths of the `photos` with the highest cosines to `query`, nearest first."""
    candidates = [photo for photo in originals(photos) if photo.path and photo is not query]
    if not candidates:
        return ()
    cosines = unit(np.stack([photo.features for photo in candidates])) @ query.features
    return tuple(candidates[row].path for row in np.argsort(-cosines)[:NEAREST])
