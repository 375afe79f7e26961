import json
from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fabricant
from fabricant.analysis.bounds import allgather_bound_bytes_s
from fabricant.fabric.builder import FabricBuilder
from fabricant.fabric.graph import Link, Node


def graph_of(gpus, others, edges):
    builder = FabricBuilder(np.arange(gpus))
    builder.add_nodes(Node.SWITCH, others, tier=1)
    for a, b, rate in edges:
        builder.add_links(Link.CABLE, a, b, rate, 0.0)
    return builder.build("graph")


@pytest.mark.parametrize(
    ("spec", "gbytes_s"),
    [
        ("flat:gpus=8,server=a100,nic=1G", 8 * (300 + 0.125) / 7),
        ("flat:gpus=16,server=a100", 346.67),
        ("flat:gpus=32,server=a100", 266.67),
        ("rail-only:gpus=128,server=a100", 213.33),
        ("rail-only:gpus=16384", 400.2),
    ],
)
def test_closed_forms(spec, gbytes_s):
    assert fabricant.describe(spec).allgather_bound_gbytes_s == pytest.approx(gbytes_s, abs=0.01)


def test_forestcoll_results(shared):
    cases = json.loads((shared / "flow-cases" / "forestcoll_allgather.json").read_text())
    cases = [case for case in cases if "directed_edges_GBps" in case]
    assert len(cases) == 5
    for case in cases:
        arcs = case["directed_edges_GBps"]
        names = dict.fromkeys([*case["compute_nodes"], *(arc[0] for arc in arcs)])
        number = {name: index for index, name in enumerate(names)}
        edges = [(number[a], number[b], rate) for a, b, rate in arcs if number[a] < number[b]]
        fabric = graph_of(case["gpus"], len(number) - case["gpus"], edges)
        assert allgather_bound_bytes_s(fabric) == pytest.approx(case["allgather_algbw_GBps"], rel=1e-9)


@given(
    st.integers(2, 6),
    st.lists(st.tuples(st.integers(0, 7), st.integers(0, 7), st.integers(1, 9)), min_size=10, max_size=25),
)
def test_matches_brute_force_over_all_cuts(gpus, edges):
    edges = [edge for edge in edges if edge[0] != edge[1]]
    cuts = (side for side in product((0, 1), repeat=8) if 0 < sum(side[:gpus]) < gpus)
    x = min(sum(rate for a, b, rate in edges if side[a] != side[b]) / sum(side[:gpus]) for side in cuts)
    assert allgather_bound_bytes_s(graph_of(gpus, 8 - gpus, edges)) == pytest.approx(x * gpus)
