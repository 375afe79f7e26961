"""Operations: their dependencies, and the messages that they open."""

from typing import Any

import numpy as np

from fabricant.base.compiled import helper, signed
from fabricant.engines.packet.clock import post, tick_of
from fabricant.engines.packet.sender import count_done, settle
from fabricant.engines.packet.state import FINISH, FLOWS, LAUNCH, MESSAGES, State, in_use, take


@helper
def make_ready(s: State, slot: int) -> None:
    count = s.counters[0]
    if count.first_ready:
        s.ops[count.last_ready].next = slot
    else:
        count.first_ready = slot
    count.last_ready, s.ops[slot].next = slot, 0


@helper
def finish(s: State, slot: int, now_s: float) -> None:
    op = s.ops[slot]
    op.repeats -= 1
    if op.repeats:
        op.launch_s = now_s
        make_ready(s, slot)
        return
    op.finish_s = now_s
    s.counters[0].finished += 1
    for edge in range(op.first_edge, op.first_edge if op.turnstile else op.end_edge):
        index = s.followers[edge]
        if s.ops[index].turnstile:
            turnstile = s.ops[index]
            if turnstile.first_edge == turnstile.end_edge:
                continue
            index = s.followers[turnstile.first_edge]
            turnstile.first_edge += 1
        follower = s.ops[index]
        follower.waiting -= 1
        if follower.waiting >= 0:
            follower.launch_s = max(follower.launch_s, now_s)
        if follower.waiting == 0:
            follower.cause = slot - 1
            make_ready(s, index)


@helper
def _allow(s: State, message: Any, steps: int, now_s: float) -> None:
    """Let a message send so many of its steps."""
    before, message.ready, slot = message.ready, steps, message.first_flow
    if s.flows[slot].pooled:
        message.unclaimed += (steps - before) * message.step_bytes
    while slot:
        flow = s.flows[slot]
        if not flow.pooled:
            flow.limit = flow.limit // before * steps
        settle(s, slot, now_s)
        slot = flow.sibling


@helper
def _pass_on(s: State, first: int, steps: int, now_s: float) -> None:
    """A rank starts a step of a ring when the one before has arrived on all its channels."""
    s.messages[first].brought, slot = steps, s.messages[first].beside
    while slot != first:
        steps, slot = min(steps, s.messages[slot].brought), s.messages[slot].beside
    while s.messages[slot].ready < steps:
        _allow(s, s.messages[slot], steps, now_s)
        slot = s.messages[slot].beside


@helper
def _join_channels(s: State, slot: int, source: int) -> None:
    message, sender = s.messages[slot], s.senders[source]
    message.beside = slot
    if sender.launch == s.counters[0].events:
        message.beside, s.messages[sender.message].beside = s.messages[sender.message].beside, slot
    sender.launch, sender.message = s.counters[0].events, slot


@helper
def deliver(s: State, flow: Any, size: int, now_s: float) -> None:
    count, message = s.counters[0], s.messages[flow.message]
    count.delivered_bytes += size * (not flow.scale_up)
    count.progress_s = now_s
    message.delivered += size
    if message.delivered >= message.next_step_at:
        steps = min(message.steps, message.delivered // message.step_bytes + 1)
        message.next_step_at = steps * message.step_bytes if steps < message.steps else 2**63 - 1
        _pass_on(s, message.follower, steps, now_s)
    if flow.scale_up or not s.settings[0].ends_on_ack:
        count_done(s, message, size, now_s)


@helper
def _open_message(s: State, op_slot: int, part: Any, first: int, now_s: float) -> tuple[Any, Any]:
    """Open the message whose strands start at `first`. Returns its slot and the strand after its last."""
    k, scale_up, slot = s.settings[0], s.strands[first].scale_up, take(s, MESSAGES)
    s.messages[slot] = s.messages[0]
    message, end = s.messages[slot], first
    while end == first or (end < part.end_strand and not s.strands[end].opens):
        flow_slot = take(s, FLOWS)
        s.flows[flow_slot] = s.flows[0]
        flow, strand = s.flows[flow_slot], s.strands[end]
        flow.strand, flow.message, flow.sibling, message.first_flow = end, slot, message.first_flow, flow_slot
        flow.entry_arc = flow.limiter = strand.entry_arc
        flow.scale_up, flow.pooled, flow.next_send_s = scale_up, k.pooled and not scale_up, now_s + strand.delay_s
        # An empty message still takes a packet.
        size = max(1.0, part.step_bytes)
        share = signed(np.ceil(size * strand.share_to) - np.ceil(size * strand.share_from))
        share += -share % k.payload * (k.pad and not scale_up)
        flow.limit, message.unclaimed = share * (not flow.pooled), message.unclaimed + share * flow.pooled
        message.step_bytes += share
        end += 1
    message.op, message.steps, message.ready, message.open_flows = op_slot, part.steps, 1, end - first
    message.awaited = message.step_bytes * part.steps
    in_ring = s.strands[first].in_ring and part.steps > 1
    message.next_step_at = message.step_bytes if in_ring else 2**63 - 1
    s.ops[op_slot].open_messages += 1
    _allow(s, message, 1 if in_ring else part.steps, now_s)
    return slot, end


@helper
def launch(s: State, slot: int) -> None:
    op, count = s.ops[slot], s.counters[0]
    if tick_of(s, op.launch_s) > count.tick:
        post(s, LAUNCH, op.launch_s).flow = slot
        return
    if not op.started:
        op.started, op.start_s = True, op.launch_s
    if not op.strands:
        post(s, FINISH, op.launch_s + op.duration_s).flow = slot
        return
    if not in_use(s, MESSAGES):
        count.progress_s = op.launch_s
    for index in range(op.first_part, op.end_part):
        part, ring_first, ring_last = s.parts[index], 0, 0
        strand = signed(part.first_strand)
        while strand < part.end_strand:
            leader = s.strands[strand]
            message, strand = _open_message(s, slot, part, strand, op.launch_s)
            if leader.in_ring:
                _join_channels(s, message, leader.source)
                if ring_first:
                    s.messages[ring_last].follower = message
                ring_first, ring_last = ring_first or message, message
                if leader.closes_ring:
                    s.messages[message].follower, ring_first = ring_first, 0
