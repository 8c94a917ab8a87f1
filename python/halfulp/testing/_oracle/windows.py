"""Pooling windows along one axis, and sums and maxima over them."""

from dataclasses import dataclass

import numpy as np

from .formats import Array


@dataclass(frozen=True)
class Windows:
    """Window i reads `taps[i]` elements from `first[i]` on, `step` apart, of `length` in all.

    `padded_taps[i]` also counts the taps in the padding. The methods work along axis 0.
    """

    length: int
    first: Array
    taps: Array
    step: int
    padded_taps: Array

    def sums(self, x: Array) -> Array:
        """Each window's sum, for an integer array."""
        zeros = np.zeros((self.step, *x.shape[1:]), x.dtype)
        before = self._running_sums(np.concatenate([zeros, x]))
        result: Array = before[self.first + self.taps * self.step] - before[self.first]
        return result

    def spread(self, y: Array) -> Array:
        """For each element, the sum of the integers `y` over the windows that hold it."""
        changes = np.zeros((self.length + self.step, *y.shape[1:]), y.dtype)
        np.add.at(changes, self.first, y)
        np.subtract.at(changes, self.first + self.taps * self.step, y)
        return self._running_sums(changes)[: self.length]

    def maxima(self, x: Array) -> Array:
        """Each window's maximum, as that of two overlapping runs of a power of two taps."""
        result = np.empty((len(self.first), *x.shape[1:]), x.dtype)
        run = 1
        while run <= self.taps.max():
            fits = (run <= self.taps) & (self.taps < 2 * run)
            first = self.first[fits]
            result[fits] = np.maximum(x[first], x[first + (self.taps[fits] - run) * self.step])
            x = np.maximum(x[: -run * self.step], x[run * self.step :])
            run *= 2
        return result

    def _running_sums(self, x: Array) -> Array:
        result = np.empty_like(x)
        for phase in range(self.step):
            result[phase :: self.step] = np.cumsum(x[phase :: self.step], axis=0)
        return result


def sliding_windows(
    length: int, kernel: int, stride: int, dilation: int, padding: tuple[int, int], ceil_mode: bool
) -> Windows:
    low, high = padding
    room = length + low + high - (dilation * (kernel - 1) + 1)
    count = (-(-room // stride) if ceil_mode else room // stride) + 1
    if ceil_mode and (count - 1) * stride - low >= length:
        count -= 1
    if count < 1:
        raise ValueError(f"no window of {kernel} taps fits an axis of length {length}")

    def taps_before(limit: int, start: Array) -> Array:
        result: Array = np.clip(-((start - limit) // dilation), 0, kernel)
        return result

    # A padding of 2**31 makes as many windows: refuse on the first few before listing them all.
    for listed in (min(count, 2 * length + 2), count):
        start = np.arange(listed) * stride - low
        skipped = taps_before(0, start)
        taps = taps_before(length, start) - skipped
        if not taps.all():
            raise ValueError(f"window {taps.argmin()} has no tap in the data")
    first = start + skipped * dilation
    return Windows(length, first, taps, min(dilation, length), taps_before(length + high, start))


def adaptive_windows(length: int, count: int) -> Windows:
    index = np.arange(count)
    first = index * length // count
    taps = -(-(index + 1) * length // count) - first
    return Windows(length, first, taps, 1, taps)
