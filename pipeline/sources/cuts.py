"""Finding scene cuts between frames that are up to a step apart."""

import cv2
import numpy as np

_WIDTH, _HEIGHT = 96, 64
_GRID = np.dstack(np.meshgrid(np.arange(_WIDTH), np.arange(_HEIGHT))).astype(np.float32)
_FIRST_MISMATCH = 0.2
"""What the first pair of frames is compared with, as it has no pair before it."""
LOOKBACK = 2
"""How many earlier frames the verdict on a frame depends on."""


class CutDetector:
    """A cut changes the colours, and leaves detail that optical flow cannot explain.

    A fast pan leaves some too, but does so in every pair of frames. So the mismatch must be a sudden one, unless it
    is nearly total. A change of exposure moves the colours and keeps the detail.
    """

    def __init__(self) -> None:
        self._flow = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_FAST)
        self._flow.setFinestScale(0)
        self._flow.setPatchSize(12)
        self._flow.setPatchStride(6)
        self._flow.setVariationalRefinementIterations(0)
        self._last: np.ndarray | None = None
        self._last_mismatch = _FIRST_MISMATCH

    def starts_shot(self, frame: np.ndarray) -> bool:
        """Whether there is a cut between this RGB uint8 frame and the one that was given before it."""
        stride = max(min(frame.shape[0] // _HEIGHT, frame.shape[1] // _WIDTH) // 3, 1)
        small = cv2.resize(frame[::stride, ::stride], (_WIDTH, _HEIGHT), interpolation=cv2.INTER_AREA)
        before, self._last = self._last, small
        if before is None:
            return False
        mismatch, recoloured = self._mismatch(before, small), np.abs(_histogram(before) - _histogram(small)).sum() / 2
        sudden, self._last_mismatch = mismatch > 1.8 * self._last_mismatch, mismatch
        return bool((mismatch > 0.7 and recoloured > 0.4) or (sudden and mismatch > 0.42 and recoloured > 0.22))

    def _mismatch(self, before: np.ndarray, after: np.ndarray) -> float:
        """One minus the correlation of their fine detail, once `before` is warped onto `after`."""
        older, newer = (cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY) for frame in (before, after))
        flow = self._flow.calc(newer, older, None)
        warped = cv2.remap(before, _GRID + flow, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
        a, b = _detail(warped), _detail(after)
        noise = 0.5  # in squared grey levels: two blank frames match, and a blank one matches no picture
        return float(1 - ((a * b).mean() + noise) / np.sqrt(((a * a).mean() + noise) * ((b * b).mean() + noise)))


def _detail(frame: np.ndarray) -> np.ndarray:
    values = frame.astype(np.float32)
    return cv2.GaussianBlur(values, (0, 0), 0.7) - cv2.GaussianBlur(values, (0, 0), 2)


def _histogram(frame: np.ndarray) -> np.ndarray:
    return cv2.calcHist([frame], [0, 1, 2], None, [8, 8, 8], [0, 256] * 3) / (_WIDTH * _HEIGHT)
