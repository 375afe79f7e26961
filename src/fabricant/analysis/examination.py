"""Why one transfer was slow."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from fabricant.analysis.contention import Study
from fabricant.analysis.explanation import link_name, transfer_name
from fabricant.analysis.finding import CLEARLY, MOST_NAMED, Finding, Mode
from fabricant.analysis.result import Result
from fabricant.base.arrays import Bools, Floats, Ints, firsts, ints, largest_first
from fabricant.base.units import counted, format_bytes, format_rate, listed
from fabricant.fabric.graph import Fabric, Link
from fabricant.routing.methods import Rule
from fabricant.traffic.schedule import Op

# An elephant is this large, and stands out if it is so many times the median flow.
_ELEPHANT_BYTES, _OUTSIZED = 1e6, 10
# A starved transfer is slowed so many times, by others that last this share of its time.
_STARVED, _SHORT_LIVED = 2.0, 1 / 4
# When transfers arrive at random, an incast needs so many senders that start within this share of their time.
_CHANCE_FAN_IN, _TOGETHER = 3, 0.02


def arrives_over_time(result: Result) -> bool:
    """Whether the last finish says more about when transfers arrive than about how fast they go."""
    start_s = result.traffic.schedule.start_s
    spread_out = np.ptp(start_s) > 2 * np.median(result.run.duration_s)
    return bool(spread_out and len(np.unique(start_s)) > max(_CHANCE_FAN_IN, len(start_s) / 8))


def slow_link(fabric: Fabric, arc: int, usual_bytes_s: float) -> str:
    rate = format_rate(fabric.link_rate_bytes_s[arc // 2])
    return f"{link_name(fabric, arc)} runs at {rate}, where others like it run at {format_rate(usual_bytes_s)}"


def examine(study: Study, operation: int) -> Iterator[Finding]:
    return _Examination(study, operation).findings()


class _Examination:
    def __init__(self, study: Study, operation: int) -> None:
        self.study, self.seen, self.result = study, study.during(operation), study.result
        self.fabric, run = study.result.fabric, study.result.run
        self.slowdown = run.duration_s[operation] / run.alone_s[operation]
        self.inner = self.fabric.between_switches
        self.outward, self.inward = (
            self.fabric.at_nics & self.fabric.node_forwards[end] for end in (self.fabric.arc_head, self.fabric.arc_tail)
        )

    def findings(self) -> Iterator[Finding]:
        seen, policy = self.seen, self.result.policy
        sender, sending = seen.busiest(seen.even_load, seen.could_use & self.outward)
        receiver, receiving = seen.busiest(seen.even_load, seen.could_use & self.inward)
        narrow, even = seen.busiest(seen.even_load, seen.could_use & self.inner)
        hot, load = seen.busiest(seen.load, (seen.own_load > 0) & (self.inner | self.fabric.at_nics))
        ends = max(sending, receiving)
        if starved := load > CLEARLY * sending and self._starvation(hot, load / sending):
            yield starved
        slow = self._slow(hot) if load > CLEARLY * ends else None
        if not slow and not policy.drawn and load > CLEARLY * ends and self.inner[hot]:
            slow = self._slow(narrow)  # the method has kept off it, and crowded the others
        if (policy.hashed or policy.entropies) and load > CLEARLY * max(ends, even):
            hashing = self._hashing(hot, load / max(ends, even))
            yield from (finding for finding in hashing if not slow or finding.mode != "elephant")
        if slow:
            yield slow
        elif even > CLEARLY * ends and load < 2 * even:
            if uneven := self._uneven(narrow, even / ends):
                # A method that weighs its paths may already have dealt with it.
                if seen.load[narrow] * CLEARLY > even or (policy.hashed and policy.method.rule == Rule.HASH):
                    yield uneven
            elif not starved and not (policy.detours and even > CLEARLY):  # detours did better than shortest paths can
                yield self._oversubscription(narrow, even / ends)
        elif receiving > CLEARLY * sending and receiving * CLEARLY > load and not starved:
            yield from self._incast(receiver)
        elif sending * CLEARLY > load:
            yield from self._crowded_nic(sender)

    def _link(self, arc: int) -> str:
        return link_name(self.fabric, arc)

    def _users(self, arc: int) -> tuple[Ints, Floats]:
        """The operations on an arc meanwhile, with their bytes, largest first."""
        sent = self.study.actual.operation_bytes(arc) * self.seen.share
        users = largest_first(sent)
        return users, sent[users]

    def _finding(self, mode: Mode, arc: int, evidence: str, excess: float = 1.0) -> Finding:
        users = dict.fromkeys([self.seen.operation, *self._users(arc)[0][:MOST_NAMED].tolist()])
        flows = tuple(transfer_name(self.fabric, self.result.traffic.schedule, user) for user in users)
        evidence = f"{evidence[0].upper()}{evidence[1:]}. So {flows[0]} takes {self.slowdown:.3g} times its time alone."
        return Finding(mode, evidence, (self.fabric.arc_name(arc),), flows, "", self.seen.operation, arc, excess)

    def _starvation(self, arc: int, excess: float) -> Finding | None:
        run, (users, sent) = self.result.run, self._users(arc)
        short = run.duration_s[users] < _SHORT_LIVED * run.duration_s[self.seen.operation]
        if self.slowdown < _STARVED or sent[short].sum() <= sent.sum() / 2:
            return None
        evidence = (
            f"{counted(int(short.sum()), 'short transfer')} sent {sent[short].sum() / sent.sum():.0%} of the bytes on "
            f"{self._link(arc)}, and left a long-lived one {self.seen.own_load[arc]:.0%} of its rate"
        )
        return self._finding("starvation", arc, evidence, excess)

    def _hashing(self, arc: int, excess: float) -> Iterator[Finding]:
        seen, fabric = self.seen, self.fabric
        ways = np.flatnonzero(self._siblings(arc) & (seen.even_load > 0))
        imbalance = f"It is {excess:.3g} times as busy as the busiest link of those paths would be under spraying"
        if idle := np.count_nonzero(seen.load[ways] == 0):
            imbalance += f", with {idle:,} of the {len(ways):,} links that could share the load idle"
        if not self.study.fixed:
            yield self._finding("collision", arc, f"Flows were placed together on {self._link(arc)}. {imbalance}")
            return
        connections = self.study.connections
        sent, strands = connections.sent_bytes(seen.share), connections.strands
        if polarized := self._polarization(sent):
            yield polarized
            return
        here = connections.owner[connections.arcs == arc]
        here = here[largest_first(sent[here] * (sent[here] * _OUTSIZED >= sent[here].max()))]
        names = [
            f"{fabric.node_name(one['source'])} → {fabric.node_name(one['target'])}"
            for one in strands[here[:MOST_NAMED]]
        ]
        found, largest, typical = [], sent[here[0]], float(np.median(sent[sent > 0]))
        if len(here) > 1:
            pairs = f"{counted(len(here), 'queue pair')} ({listed(names, len(here))})"
            found.append(self._finding("collision", arc, f"{pairs} share {self._link(arc)}. {imbalance}"))
        # Its rate is its port's, shared with the other large flows that leave by it.
        entry = strands["entry_arc"][here[0]]
        rate = fabric.link_rate_bytes_s[entry // 2] / np.count_nonzero(
            strands["entry_arc"][sent > largest / 2] == entry
        )
        if largest >= _ELEPHANT_BYTES and rate >= fabric.link_rate_bytes_s[arc // 2]:
            outsized = bool(largest > _OUTSIZED * typical)
            evidence = (
                f"One queue pair of {names[0]} sends {format_bytes(largest)} at up to {format_rate(rate)}, so it can "
                f"fill {self._link(arc)} by itself. No hash can split it, or keep it from its like"
            ) + f". The median flow meanwhile sends {format_bytes(typical)}" * outsized
            found.insert(0 if outsized else len(found), self._finding("elephant", arc, evidence))
        yield from (replace(finding, flows=tuple(dict.fromkeys(names))) for finding in found)

    def _polarization(self, sent: Floats) -> Finding | None:
        """Switches past the first use far fewer of their ports than independent hashes would."""
        fabric, connections, policy = self.fabric, self.study.connections, self.result.policy
        if not policy.same_hash or not policy.drawn:
            return None
        later = (sent[connections.owner] > 0) & self.inner[connections.arcs] & np.roll(self.inner[connections.arcs], 1)
        flows = np.bincount(connections.arcs[later], minlength=len(self.inner))
        # On the way down, the destination decides.
        onward = fabric.node_level[fabric.arc_head] >= fabric.node_level[fabric.arc_tail]
        offered = np.flatnonzero(self.inner & onward & (self.seen.even_load > 0))
        switch = fabric.arc_tail[offered]
        ports, used, count = (np.bincount(switch, weights) for weights in (None, flows[offered] > 0, flows[offered]))
        expected = ports * (1 - (1 - 1 / np.maximum(1, ports)) ** count)
        if used.sum() * CLEARLY >= expected.sum():
            return None
        worst = int(np.argmax(expected - used))
        arc = int(offered[switch == worst][np.argmax(flows[offered[switch == worst]])])
        evidence = (
            f"Every stage uses one hash, so flows that chose alike choose alike again. {fabric.node_name(worst)} sends "
            f"{counted(int(count[worst]), 'queue pair')} by {used[worst]:.0f} of its {ports[worst]} ports, such as "
            f"{self._link(arc)}. Such switches use {used.sum():,.0f} ports in all, where separate hashes would use "
            f"about {expected.sum():,.0f}"
        )
        return self._finding("polarization", arc, evidence)

    def _siblings(self, arc: int) -> Bools:
        """The arcs of the same role that leave the same switch or, on the way down, that enter it."""
        level, near, far = self.fabric.node_level, self.fabric.arc_tail, self.fabric.arc_head
        near, far = (near, far) if level[far[arc]] >= level[near[arc]] else (far, near)
        return np.asarray((near == near[arc]) & (level[far] == level[far[arc]]) & (self.inner == self.inner[arc]))

    def _slow(self, arc: int) -> Finding | None:
        """A link is slower than those that the transfer could take in its place."""
        rate = self.fabric.link_rate_bytes_s
        usual = float(rate[np.flatnonzero(self._siblings(arc) & self.seen.could_use) // 2].max(initial=0))
        if usual < CLEARLY * rate[arc // 2]:
            return None
        evidence = f"{slow_link(self.fabric, arc, usual)} and could share the load"
        return self._finding("asymmetry", arc, evidence, usual / rate[arc // 2])

    def _uneven(self, arc: int, excess: float) -> Finding | None:
        """The transfer's own paths are unequal, and the room that an even split wastes is most of the `excess`."""
        ways = np.flatnonzero(self._siblings(arc) & self.seen.could_use)
        mean = np.average(self.seen.even_load[ways], weights=self.fabric.link_rate_bytes_s[ways // 2])
        if (uneven := self.seen.even_load[arc] / mean) < max(CLEARLY, excess**0.5):
            return None
        evidence = (
            f"{self._link(arc)} lies on more of the paths than its rate warrants. Under an even split it is "
            f"{uneven:.3g} times as busy as the mean of the {len(ways)} links that share the load"
        )
        return self._slow(arc) or self._finding("asymmetry", arc, evidence)

    def _oversubscription(self, arc: int, excess: float) -> Finding:
        ways = self._siblings(arc)
        spare = np.count_nonzero(self.seen.even_load[ways] < self.seen.even_load[arc] / 2)
        evidence = (
            f"Even when sprayed over all shortest paths, the traffic needs {excess:.3g} times as long on "
            f"{self._link(arc)} as on its NICs"
        ) + f", while {spare:,} of the {ways.sum():,} links there are off those paths or far less busy" * bool(spare)
        return self._finding("oversubscription", arc, evidence, excess)

    def _senders(self, arc: int) -> Ints:
        """Of the sends on an arc that ran for a fair part of the time."""
        schedule, run, (users, _) = self.result.traffic.schedule, self.result.run, self._users(arc)
        victim = self.seen.operation
        lasted = self.seen.share[users] * run.duration_s[users] >= run.duration_s[victim] / 8
        if arrives_over_time(self.result):  # flows that overlap by chance are no burst
            lasted &= np.abs(run.start_s[users] - run.start_s[victim]) <= _TOGETHER * run.duration_s[victim]
        users = users[lasted & (schedule.kind[users] == Op.SEND)]
        sources = schedule.group_gpus[schedule.group_start[schedule.group[users]]]
        return ints(sources[np.sort(firsts(sources))])

    def _incast(self, arc: int) -> Iterator[Finding]:
        senders, packets = self._senders(arc), self.result.run.packets
        if len(senders) >= (_CHANCE_FAN_IN if arrives_over_time(self.result) else 2):
            names = listed([self.fabric.node_name(gpu) for gpu in senders[:MOST_NAMED]], len(senders))
            lost = int(packets.trims[arc] + packets.drops[arc]) if packets else 0
            evidence = f"{len(senders):,} senders ({names}) meet at {self._link(arc)}"
            yield self._finding("incast", arc, evidence + f", which lost {counted(lost, 'packet')}" * bool(lost))

    def _crowded_nic(self, arc: int) -> Iterator[Finding]:
        """A sender that shares its own NIC among its transfers is no fault, but PXN can pile up several senders."""
        fabric, senders = self.fabric, self._senders(arc)
        own = np.count_nonzero((fabric.link_kind == Link.HOST) & (fabric.link_ends[:, 1] == fabric.arc_tail[arc]))
        if self.result.run.relayed and len(senders) > max(1, int(own)) and not arrives_over_time(self.result):
            yield self._finding("collision", arc, f"PXN relays {len(senders):,} senders through {self._link(arc)}")
