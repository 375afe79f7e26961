"""NSCC, the window of Ultra Ethernet's senders: marks say when to react, and delay says how much."""

from typing import Any

from fabricant.base.compiled import helper


@helper
def _bound(k: Any, c: Any) -> None:
    c.window_bytes = max(k.payload, min(c.window_bytes, c.most_bytes))


@helper
def _time(k: Any, c: Any, rtt_s: float) -> Any:
    """Take a sample of the round trip. Returns the part of it spent in queues."""
    if rtt_s < c.base_rtt_s:
        c.most_bytes *= max(rtt_s, k.least_rtt_s) / max(c.base_rtt_s, k.least_rtt_s)
        c.base_rtt_s = rtt_s
    return rtt_s - c.base_rtt_s


@helper
def _adapted(k: Any, c: Any, now_s: float, marked: bool, delay_s: float, in_flight: int) -> bool:
    """Quick adapt: after a period of heavy congestion the window becomes what got through. Marks on the packets that
    were then in flight are old news. Returns whether the window needs nothing more."""
    settled = marked and c.ignored_bytes > 0
    if not settled and now_s > c.period_ends_s:
        congested = c.trimmed or delay_s > k.quick_delay * k.target_s
        if c.period_ends_s and congested and c.period_bytes < c.most_bytes * k.quick_share:
            c.window_bytes, c.ignored_bytes, c.trimmed, settled = max(c.period_bytes, k.payload), in_flight, False, True
        c.period_bytes, c.period_ends_s = 0, now_s + c.base_rtt_s + k.target_s
    if settled:
        c.credit, c.unadjusted_bytes = 0.0, 0
    return bool(settled)


@helper
def _increase(k: Any, c: Any, acked: int, delay_s: float) -> None:
    if delay_s >= k.target_s:
        c.credit += k.fair * k.payload * c.scale * acked
        return
    c.calm_bytes = c.calm_bytes + acked if delay_s < k.calm else 0
    c.fast = delay_s < k.calm and (c.fast or c.calm_bytes > c.window_bytes)
    if c.fast:
        c.window_bytes += k.fast * c.scale * acked
    else:
        c.credit += k.proportional * k.payload * c.scale * acked * (k.target_s - delay_s) / k.reference_rtt


@helper
def _decrease(k: Any, c: Any, now_s: float) -> None:
    c.fast, c.calm_bytes = False, 0
    if c.mean_delay_s > k.target_s and now_s - c.cut_at_s > c.base_rtt_s:
        c.window_bytes *= 1 - min(k.deepest_cut, k.gamma * (1 - k.target_s / c.mean_delay_s))
        c.cut_at_s = now_s


@helper
def acknowledged(k: Any, c: Any, now_s: float, acked: int, in_flight: int, marked: bool, rtt_s: float) -> None:
    """`rtt_s` is 0 for an answer that cannot be timed."""
    c.period_bytes += acked
    c.unadjusted_bytes += acked
    c.ignored_bytes -= acked
    delay_s = c.mean_delay_s
    if rtt_s:
        delay_s = _time(k, c, rtt_s)
        # A long delay without a mark is taken for one bad path, and not for congestion.
        c.mean_delay_s += k.delay_gain * (
            (delay_s if marked or delay_s <= k.target_s else c.base_rtt_s / 4) - c.mean_delay_s
        )
    if _adapted(k, c, now_s, marked, delay_s, in_flight):
        return
    if not marked:
        _increase(k, c, acked, delay_s)
    elif delay_s >= k.target_s:
        _decrease(k, c, now_s)
    _bound(k, c)
    due = now_s - c.adjust_at_s > k.rtt_s
    if due or c.unadjusted_bytes > k.adjust_every * k.payload:
        c.window_bytes += c.credit / c.window_bytes + due * k.eta * k.payload * c.scale
        c.credit, c.unadjusted_bytes, c.adjust_at_s = 0.0, 0, now_s if due else c.adjust_at_s
        _bound(k, c)


@helper
def trimmed(k: Any, c: Any, now_s: float, size: int, in_flight: int, rtt_s: float) -> None:
    _time(k, c, rtt_s)
    c.ignored_bytes -= size
    c.mean_delay_s += k.delay_gain * (k.rtt_s - c.mean_delay_s)
    c.trimmed = True
    if not _adapted(k, c, now_s, True, 0.0, in_flight):
        lost(k, c, size)


@helper
def lost(k: Any, c: Any, size: int) -> None:
    c.window_bytes -= size
    _bound(k, c)
