"""Small fabrics and flow sets that several tests use."""

import numpy as np

from fabricant import ScheduleBuilder, simulate
from fabricant.fabric.builder import FabricBuilder
from fabricant.fabric.graph import Link, Node

RATE_BYTES_S, LATENCY_S = 50e9, 1e-6
PAYLOAD, HEADER = 4096, 82
PACKET_S = (PAYLOAD + HEADER) / RATE_BYTES_S
GOODPUT_BYTES_S = PAYLOAD / PACKET_S


def switched(hosts, cables, tiers=1):
    """Host h is on switch `hosts[h]`. A cable is (switch, switch, share of the hosts' rate)."""
    builder = FabricBuilder(np.arange(len(hosts)))
    nics = builder.add_nodes(Node.NIC, len(hosts))
    switches = builder.add_nodes(Node.SWITCH, 1 + max([*hosts, *(max(a, b) for a, b, _ in cables)]), tier=tiers)
    builder.add_links(Link.HOST, np.arange(len(hosts)), nics, RATE_BYTES_S, 0.0)
    builder.add_links(Link.CABLE, nics, switches[hosts], RATE_BYTES_S, LATENCY_S)
    for a, b, share in cables:
        builder.add_links(Link.CABLE, switches[a], switches[b], share * RATE_BYTES_S, LATENCY_S)
    return builder.build("scene", cable_efficiency=PAYLOAD / (PAYLOAD + HEADER))


def leaf_spine(leaves, spines, hosts, shares=None, uplink=1):
    """`shares` changes the rates of some (leaf, spine) cables, and a share of 0 removes one."""
    cables = [(a, leaves + b, (shares or {}).get((a, b), uplink)) for a in range(leaves) for b in range(spines)]
    tiers = [1] * leaves + [2] * spines
    return switched(np.repeat(range(leaves), hosts).tolist(), [cable for cable in cables if cable[2]], tiers)


def ring_of(switches):
    return switched(list(range(switches)), [(n, (n + 1) % switches, 1) for n in range(switches)])


def flows(source, target, size, start_s=0.0):
    builder = ScheduleBuilder()
    builder.send(source, target, size, start_s)
    return builder.build()


def packets(fabric, workload, **options):
    return simulate(fabric, workload, **{"engine": "packet", "seeds": 1, **options})
