"""DCQCN, the rate of RoCE's senders. Its timers are worked out when next needed, so they cost no events."""

from typing import Any

import numpy as np

from fabricant.base.compiled import helper

_FULL = 0.9999


@helper
def _raise(k: Any, r: Any) -> None:
    """Go halfway back to the target, which itself rises once the fast rounds are over."""
    byte_stage = r.byte_stage if k.raise_bytes else r.timer_stage
    if max(r.timer_stage, byte_stage) > k.fast_rounds:
        r.target = min(1.0, r.target + (k.hyper if min(r.timer_stage, byte_stage) > k.fast_rounds + 1 else k.additive))
    r.rate = 1.0 if r.rate + r.target > 2 * _FULL else (r.rate + r.target) / 2


@helper
def rate_after(k: Any, r: Any, now_s: float, sent: int) -> Any:
    """The share of the line rate, with `sent` more bytes gone."""
    r.counted_bytes += sent
    while r.rate < 1:
        if now_s >= r.raise_at_s:
            r.timer_stage, r.raise_at_s = r.timer_stage + 1, r.raise_at_s + k.raise_every
        elif k.raise_bytes and r.counted_bytes >= k.raise_bytes:
            r.byte_stage, r.counted_bytes = r.byte_stage + 1, 0
        else:
            break
        _raise(k, r)
    return r.rate


@helper
def notified(k: Any, r: Any, now_s: float, s_per_byte: float) -> None:
    """A marked packet has reached the receiver."""
    if not r.alpha:
        r.alpha, r.alpha_at_s, r.cut_at_s = 1.0, now_s, -np.inf
    intervals = np.floor((now_s - r.alpha_at_s) / k.alpha_every)
    if intervals > 0:
        r.alpha, r.alpha_at_s = r.alpha * (1 - k.g) ** intervals + k.g, r.alpha_at_s + intervals * k.alpha_every
    if now_s - r.cut_at_s >= k.cut_every:
        rate_after(k, r, now_s, 0)
        # Without the clamp, cuts in a row keep the target from before the first.
        if k.clamp or r.timer_stage or r.byte_stage:
            r.target = r.rate
        r.rate = min(1.0, max(k.least_rate * s_per_byte, r.rate * (1 - min(k.deepest_cut, r.alpha / 2))))
        r.cut_at_s, r.raise_at_s, r.timer_stage, r.byte_stage, r.counted_bytes = now_s, now_s + k.raise_every, 0, 0, 0
