import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import av
import numpy as np
from numpy.typing import NDArray

Frame = NDArray[np.uint8]


class Camera:
    """Plays a video file at its own pace, as a camera would."""

    def __init__(self, video: Path):
        self.video = video

    def __call__(self) -> Iterator[Frame]:
        began = time.monotonic()
        with av.open(self.video) as container:
            for frame in container.decode(video=0):
                time.sleep(max(began + frame.time - time.monotonic(), 0))
                yield frame.to_ndarray(format="gray")


@dataclass
class Sighting:
    # The middle of what moves, in pixels from the left.
    x: int | None
    visitors: int


class Detector:
    """Learns the background, and counts each time that something comes into view."""

    def __init__(self, threshold: float = 40):
        self.threshold = threshold
        self.background = None
        self.was_empty = True
        self.visitors = 0

    def __call__(self, frame: Frame) -> Sighting:
        if self.background is None:
            self.background = frame.astype(float)
        change = frame - self.background
        self.background += 0.02 * change
        _, columns = np.nonzero(abs(change) > self.threshold)
        if self.was_empty and columns.size:
            self.visitors += 1
        self.was_empty = not columns.size
        return Sighting(round(columns.mean()) if columns.size else None, self.visitors)
