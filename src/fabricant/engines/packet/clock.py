"""The event queue: a timing wheel whose buckets hold events by value, and a heap for those beyond it.

Events keep their exact times. Those of one tick run in the order in which they were posted, and a tick is a small part
of a packet's time on the fastest cable.
"""

from typing import Any

import numpy as np

from fabricant.base.compiled import helper, prefetch, rare_helper, signed
from fabricant.engines.packet.state import CHUNKS, NACK, WAKE, State, take

WHEEL = 2048
BEYOND = WHEEL  # the bucket that gathers events for the heap
CHUNK = 32
# A tick has a bucket for each stream, so that events of one kind run together.
AT_SWITCH, AT_END, AT_PORT = STREAMS = range(3)


@helper
def tick_of(s: State, time_s: float) -> Any:
    return signed(time_s * s.settings[0].ticks_s)


@helper
def reserve(s: State, stream: int, time_s: float) -> Any:
    """The slot for a new event, which the caller fills."""
    count = s.counters[0]
    tick = max(tick_of(s, time_s), count.tick)
    bucket = s.buckets[np.uint32(tick & (WHEEL - 1) if tick - count.tick < WHEEL else BEYOND), stream]
    if not bucket.first or bucket.filled == CHUNK:
        chunk = take(s, CHUNKS)
        if bucket.first:
            s.next_chunk[bucket.last] = chunk
        else:
            bucket.first = chunk
        bucket.last, bucket.filled = chunk, 0
    bucket.filled += 1
    return np.uint32(bucket.last * CHUNK + bucket.filled - 1)


@helper
def post(s: State, kind: int, time_s: float) -> Any:
    event = s.events[reserve(s, AT_PORT if kind == WAKE else AT_END, time_s)]
    event.kind, event.time_s = kind, time_s
    return event


@helper
def stream_of(event: Any) -> int:
    return (
        AT_PORT if event.kind == WAKE else AT_SWITCH if event.kind <= NACK and event.arc != event.exit_arc else AT_END
    )


@helper
def busy_stream(s: State, bucket: int) -> int:
    """The first of a tick's streams that has events, or -1."""
    for stream in range(AT_PORT + 1):
        if s.buckets[bucket, stream].first:
            return stream
    return -1


@helper
def take_chunk(s: State, bucket: Any) -> tuple[Any, Any]:
    """Unlink a bucket's first chunk. Returns it and its number of events."""
    chunk = bucket.first
    if chunk == bucket.last:
        bucket.first = 0
        return chunk, signed(bucket.filled)
    bucket.first = s.next_chunk[chunk]
    for index in range(CHUNK):
        prefetch(s.events[bucket.first * CHUNK + index])
    return chunk, signed(CHUNK)


@rare_helper
def push_far(far: Any, size: int, event: Any) -> None:
    """Add to a heap that has `size` events."""
    while size and event.time_s < far[(size - 1) // 2].time_s:
        far[size] = far[(size - 1) // 2]
        size = (size - 1) // 2
    far[size] = event


@rare_helper
def pop_far(far: Any, size: int) -> None:
    """Remove the earliest, which leaves `size` events."""
    hole, child = 0, 1
    while child < size:
        child += child + 1 < size and far[child + 1].time_s < far[child].time_s
        if far[size].time_s <= far[child].time_s:
            break
        far[hole] = far[child]
        hole, child = child, 2 * child + 1
    far[hole] = far[size]
