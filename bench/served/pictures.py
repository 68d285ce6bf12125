"""Two stages with a model's usual input between them. ppl and Mosec both run this file."""

import numpy as np

SHAPE = (3, 224, 224)
_RAMP = np.arange(np.prod(SHAPE), dtype=np.float32).reshape(SHAPE)


def draw(offset):
    return _RAMP + offset


def corners(picture):
    return picture[:, -1, -1].tolist()
