from collections import Counter

import networkx as nx
import numpy as np
import oracles
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import linprog

import fabricant
from fabricant import InputError, ScheduleBuilder, simulate
from fabricant.analysis.result import Traffic
from fabricant.api.loading import load_workload
from fabricant.fabric.builder import FabricBuilder
from fabricant.fabric.graph import Link, Node
from fabricant.routing.policy import Policy
from fabricant.routing.router import Router

NIC_BYTES_S = 50e9 * 4096 / 4178


def send(fabric, source, target, size=1.0, **routing):
    builder = ScheduleBuilder()
    builder.send(source, target, size)
    return simulate(fabric, builder.build(), seeds=1, **routing)


def hosts_on(switches, cables, ports):
    """A fabric in which GPU g has a port on each of the switches `ports[g]`."""
    builder = FabricBuilder(np.arange(len(ports)))
    nics, nodes = builder.add_nodes(Node.NIC, len(ports)), builder.add_nodes(Node.SWITCH, switches, tier=1)
    for gpu, chosen in enumerate(ports):
        builder.add_links(Link.HOST, gpu, nics[gpu], len(chosen), 0.0)
        builder.add_links(Link.CABLE, nics[gpu], nodes[chosen], 1.0, 0.0)
    for a, b, rate in cables:
        builder.add_links(Link.CABLE, nodes[a], nodes[b], rate, 0.0)
    return builder.build("graph"), nodes.tolist()


@st.composite
def switch_cables(draw):
    """A random tree on nine switches, and more cables at random, parallel ones included."""
    tree = [(draw(st.integers(0, node - 1)), node, 1) for node in range(1, 9)]
    more = draw(st.lists(st.tuples(st.integers(0, 8), st.integers(0, 8), st.integers(1, 2)), max_size=14))
    return tree + [cable for cable in more if cable[0] != cable[1]]


def assert_sprays_evenly(fabric, source, target):
    graph, cables = oracles.switch_graph(fabric), fabric.link_ends[fabric.link_kind == Link.CABLE]
    leaves = [int(cables[cables[:, 0] == fabric.gpus + gpu, 1][0]) for gpu in (source, target)]
    expected, found = oracles.sprayed_loads(graph, *leaves), send(fabric, source, target).run.arc_bytes
    arcs = [arc for *_, arc in graph.edges(keys=True)]
    assert found[arcs] == pytest.approx([expected[arc] for arc in arcs])


@given(switch_cables(), st.integers(0, 8))
def test_spraying_on_random_graphs_matches_the_long_way(cables, target):
    assert_sprays_evenly(hosts_on(9, cables, [[8], [target]])[0], 0, 1)


@given(
    st.sampled_from(["fat-tree", "fat-tree:tiers=4", "fat-tree:oversubscription=2", "bst"]),
    st.integers(30, 150),
    st.data(),
)
def test_spraying_by_bundles_matches_the_long_way(family, gpus, data):
    fabric = fabricant.load_fabric(family, gpus=gpus, radix=12, server="host")
    assert_sprays_evenly(fabric, 0, data.draw(st.integers(1, gpus - 1)))


@given(switch_cables(), st.integers(0, 7), st.integers(0, 99))
def test_hashing_on_random_graphs_takes_one_shortest_path(cables, target, seed):
    fabric, nodes = hosts_on(9, cables, [[8], [target]])
    graph, loads = oracles.switch_graph(fabric), send(fabric, 0, 1, lb="ecmp", seed=seed).run.arc_bytes
    used = nx.DiGraph([(tail, head) for tail, head, arc in graph.edges(keys=True) if loads[arc]])
    assert set(loads) == {0, 1}
    assert nx.has_path(used, nodes[8], nodes[target])
    assert len(used.edges) == nx.shortest_path_length(graph, nodes[8], nodes[target])


@given(switch_cables(), *[st.lists(st.integers(0, 8), min_size=1, max_size=4)] * 2)
def test_port_pairing_on_random_graphs_fills_both_nics_over_the_fewest_hops(cables, sources, targets):
    fabric, nodes = hosts_on(9, cables, [sources, targets])
    graph, result = oracles.switch_graph(fabric), send(fabric, 0, 1)
    hops = [nx.shortest_path_length(graph, nodes[a], nodes[b]) for a in sources for b in targets]
    rows = np.vstack(
        [np.kron(np.eye(len(sources)), np.ones(len(targets))), np.tile(np.eye(len(targets)), len(sources))]
    )
    shares = [1 / len(sources)] * len(sources) + [1 / len(targets)] * len(targets)
    assert result.run.arc_bytes.sum() - 2 == pytest.approx(linprog(hops, A_eq=rows, b_eq=shares).fun, abs=1e-9)
    assert result.bound_s == pytest.approx(1 / min(len(sources), len(targets)))


@pytest.mark.parametrize(
    ("flows", "uplinks", "efficiency"),
    [(8, 4, 0.565), (32, 4, 0.728), (8, 8, 0.385), (32, 8, 0.568), (128, 8, 0.730), (32, 32, 0.283), (128, 32, 0.462)],
)
def test_ecmp_efficiency_between_two_leaves_is_the_multinomial_one(flows, uplinks, efficiency):
    cables = [(leaf, 2 + spine, 1) for leaf in (0, 1) for spine in range(uplinks)]
    fabric = hosts_on(2 + uplinks, cables, [[0]] * flows + [[1]] * flows)[0]
    traffic = Traffic.of(Router(fabric), [load_workload(f"shift:by={flows},size=1", fabric)], "contiguous", Policy())
    # The shift runs both ways, on separate arcs, so each seed gives two draws.
    runs = [traffic.run(Policy(lb="ecmp", seed=seed)).run for seed in range(400)]
    mean_s = np.mean([run.finish_s.reshape(2, flows).max(axis=1) for run in runs])
    assert flows / uplinks / mean_s == pytest.approx(efficiency, rel=0.03)


def test_queue_pairs_hash_like_separate_flows():
    fabric = oracles.without_latency("fat-tree:gpus=16,radix=16,tiers=2,server=host")
    times_s = send_across(fabric, qps=4, seeds=400).seed_times_s
    assert 1e6 / NIC_BYTES_S / np.mean(times_s) == pytest.approx(0.568, rel=0.12)
    assert np.mean(times_s) < np.mean(send_across(fabric, qps=1, seeds=100).seed_times_s) * 0.8


def send_across(fabric, **routing):
    builder = ScheduleBuilder()
    builder.send(np.arange(8), np.arange(8, 16), 1e6)
    return simulate(fabric, builder.build(), lb="ecmp", **routing)


def test_one_hash_at_every_stage_leaves_core_links_idle():
    def busy_links(**routing):
        fabric = fabricant.load_fabric("fat-tree:gpus=128,radix=8,server=host")
        loads = simulate(fabric, "alltoall:size=1MB", lb="ecmp", **routing).run.arc_bytes
        return np.count_nonzero(loads[fabric.node_tier[fabric.arc_head] == 3])

    assert (busy_links(), busy_links(same_hash=True)) == (128, 32)


def test_a_seed_gives_one_result_and_seeds_differ():
    times_s = [simulate("fat-tree:gpus=512", "permutation:size=8MB", lb="ecmp", seed=seed).fct_s for seed in (1, 1, 2)]
    assert times_s[0] == times_s[1] != times_s[2]


def test_parallel_cables_carry_many_flows_but_not_one(write):
    rows = [f"h{n},{'leaf' if n < 4 else 'spine'},400" for n in range(8)] + ["leaf,spine,100"] * 4
    fabric = fabricant.load_fabric(write("fabric.csv", "\n".join(["a,b,gbps", *rows])))
    assert send(fabric, 0, 4, 12.5e9, lb="ecmp").time_s == pytest.approx(1)
    assert send(fabric, 0, 4, 50e9).time_s == pytest.approx(1)
    assert send(fabric, [0] * 4000, 4, 50e9 / 4000, lb="ecmp").time_s == pytest.approx(1, rel=0.08)


@pytest.mark.parametrize("lb", ["spray", "ecmp"])
@pytest.mark.parametrize("target", [1, 8, 9], ids=["same row", "same column", "neither"])
def test_zcube_pairs_use_both_ports_over_two_switches(lb, target):
    result = send("zcube:n=8,server=host", 0, target, NIC_BYTES_S, lb=lb)
    assert result.time_s == pytest.approx(1 + 2 * 1.8e-6 + 1e-6, rel=1e-12)


def test_one_queue_pair_uses_one_port():
    assert send("zcube:n=8,server=host", 0, 9, NIC_BYTES_S, lb="ecmp", qps=1).time_s == pytest.approx(2, rel=1e-5)


def test_minimal_routing_collapses_where_the_closed_forms_say():
    def slowdown(spec, pattern):
        return simulate(oracles.without_latency(spec), f"{pattern},size={NIC_BYTES_S}").time_s

    assert slowdown("zcube:n=8,server=host", "transpose:") == pytest.approx(8 - 1)
    assert slowdown("bst:v=13,k=4,radix=8,server=host", "shift:by=8") == pytest.approx(4)


def test_pxn_keeps_traffic_on_its_rail():
    def roles(fabric, **routing):
        result = send(fabric, 0, 9, **routing)
        return Counter(result.fabric.arc_role(arc) for arc in np.flatnonzero(result.run.arc_bytes))

    assert roles("rail-optimized:gpus=64") == {"scale-up": 2, "NIC-to-leaf": 1, "leaf-to-NIC": 1}
    assert "leaf-to-spine" in roles("rail-optimized:gpus=64", pxn=False)
    assert "scale-up" not in roles("fat-tree:gpus=256")


def test_separate_rails_need_pxn():
    assert send("rail-only:gpus=12", 8, 7).fabric_bytes == 1  # the sender's server has no rail 7
    with pytest.raises(InputError, match=r"gpu9 is cut off from gpu0.*PXN"):
        send("rail-only:gpus=64", 0, 9, pxn=False)


def test_endpoints_cabled_to_each_other_relay(write):
    rows = [f"n{n},n{(n + 1) % 6},8,gpu,gpu" for n in range(6)]
    fabric = write("ring.csv", "\n".join(["a,b,gbps,kind_a,kind_b", *rows]))
    assert [send(fabric, 0, target, 1e9).time_s for target in (1, 2, 3)] == pytest.approx([1, 1, 0.5])
