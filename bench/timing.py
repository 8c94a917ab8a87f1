"""Times calls in turn, so that a slow spell of the machine falls on all of them."""

import resource
import statistics
import time
from collections.abc import Callable, Mapping
from typing import Any

# Each turn lasts at least this long, if one call does not already.
TURN_SECONDS = 0.004
# A call that takes longer than this is not warmed up further.
SLOW_SECONDS = 0.5


Clock = Callable[[], float]


def _seconds(call: Callable[[], Any], repeats: int, clock: Clock) -> float:
    start = clock()
    for _ in range(repeats):
        call()
    return (clock() - start) / repeats


def _warm_up(call: Callable[[], Any], clock: Clock) -> float:
    """Calls until the heap has stopped growing, and returns the last call's time."""
    quiet_calls = 0
    for earlier_calls in range(24):
        faults = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
        seconds = _seconds(call, 1, clock)
        has_grown = resource.getrusage(resource.RUSAGE_SELF).ru_minflt - faults >= 16
        quiet_calls = 0 if has_grown else quiet_calls + 1
        # glibc hands out several blocks in turn, so one quiet call proves little.
        if quiet_calls >= 6 or quiet_calls * seconds > 5 * TURN_SECONDS:
            break
        # A first call may be slow only because it imports or compiles something.
        if earlier_calls and seconds > SLOW_SECONDS:
            break
    return seconds


def interleaved(
    calls: Mapping[str, Callable[[], Any]], rounds: int, clock: Clock = time.perf_counter
) -> dict[str, float]:
    """The median over the rounds of each call's time in seconds."""
    estimates = {name: _warm_up(call, clock) for name, call in calls.items()}
    # A slow rival that is also far behind the first contender is timed by that one call.
    far_behind = max(SLOW_SECONDS, 5 * next(iter(estimates.values())))
    slow = {name for name, seconds in estimates.items() if seconds > far_behind}
    samples = {name: [estimates[name]] if name in slow else [] for name in calls}
    for _ in range(rounds):
        for name in (name for name in calls if name not in slow):
            call = calls[name]
            # A short call would otherwise be timed on what its rival left in the caches.
            if estimates[name] < 5 * TURN_SECONDS:
                estimates[name] = _seconds(call, 1, clock)
            samples[name].append(_seconds(call, 1 + int(TURN_SECONDS / estimates[name]), clock))
    return {name: statistics.median(times) for name, times in samples.items()}
