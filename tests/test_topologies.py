import re
from itertools import combinations

import numpy as np
import oracles
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from strategies import fabrics

import fabricant
from fabricant import InputError, load_fabric
from fabricant.analysis.structure import path_lengths
from fabricant.fabric.graph import Link, Node
from fabricant.topologies.fields import field
from fabricant.topologies.steiner import designs

# Yan et al., "From ATOP to ZCube", SIGCOMM 2025: switches, copper cables, fibres and optical modules.
PUBLISHED_PARTS = {
    "zcube:n=128,k=2": (256, 16384, 32768, 65536),
    "hpn:gpus=16384,radix=256": (384, 0, 49152, 98304),
    "rail-only:gpus=16384,radix=128": (384, 0, 32768, 65536),
    "rail-optimized:gpus=16384,radix=128": (640, 0, 49152, 98304),
    "zcube:gpus=4096,radix=128": (128, 4096, 8192, 16384),
    "hpn:gpus=4096,radix=128": (192, 0, 12288, 24576),
    "rail-only:gpus=4096,radix=64": (192, 0, 8192, 16384),
    "rail-optimized:gpus=4096,radix=64": (320, 0, 12288, 24576),
    "zcube:n=32,k=2": (64, 1024, 2048, 4096),
    "hpn:gpus=1024,radix=64": (96, 0, 3072, 6144),
    "rail-only:gpus=1024,radix=32": (96, 0, 2048, 4096),
    "rail-optimized:gpus=1024,radix=32": (160, 0, 3072, 6144),
    "zcube:n=16,k=3,partial=true": (640, 4096, 12288, 24576),
    "bcube:n=128,k=2": (256, 16384, 16384, 32768),
    "bcube:n=64,k=2": (128, 4096, 4096, 8192),
    "bcube:n=32,k=2": (64, 1024, 1024, 2048),
    "dragonfly:p=8,a=16,h=8,server=host": (2064, 31992, 8256, 16512),
    "dragonfly:p=6,a=12,h=6,server=host": (876, 10074, 2628, 5256),
    "dragonfly:p=4,a=8,h=4,server=host": (264, 1980, 528, 1056),
}
# The same paper's mean path length, and that with a server's GPUs one link apart. It prints 3.76918 for the second
# figure of HPN at 1,024 GPUs, where an independent search gives the figure here.
PUBLISHED_PATHS = {
    "zcube:n=32,k=2": (2.93939, 2.93255),
    "rail-optimized:gpus=1024,radix=32": (5.47214, 5.34897),
    "rail-only:gpus=1024,radix=32": (None, 4.61388),
    "hpn:gpus=1024,radix=64": (3.93939, 3.70674),
    "zcube:n=128,k=2": (2.98450, 2.98407),
    "rail-optimized:gpus=16384,radix=128": (5.49240, 5.46420),
    "rail-only:gpus=16384,radix=128": (None, 4.81182),
    "hpn:gpus=16384,radix=256": (3.98450, 3.92895),
    "bcube:n=32,k=2": (3.87879, 3.65982),
    "bcube:n=128,k=2": (3.96899, 3.91430),
    "zcube:n=16,k=3,partial=true": (4.75092, 4.74921),
    "dragonfly:p=4,a=8,h=4,domain=0": (4.67867, 4.67867),
    "dragonfly:p=8,a=16,h=8": (4.85422, 4.85379),
}


@pytest.mark.parametrize(("spec", "counts"), PUBLISHED_PARTS.items())
def test_published_counts(spec, counts):
    found = fabricant.describe(spec, site="cabling=paper")
    assert (found.switches, found.links) == (counts[0], counts[1] + counts[2])
    assert tuple(map(found.build.quantity, ("switch", "copper", "fibre", "optic"))) == counts


def test_hpn_has_uplinks_of_twice_the_port_rate():
    fabric = load_fabric("hpn:gpus=16384,radix=256")
    rates, counts = np.unique(fabric.link_rate_bytes_s[fabric.link_kind == Link.CABLE], return_counts=True)
    assert (rates.tolist(), counts.tolist()) == ([25e9, 50e9], [32768, 16384])


@pytest.mark.parametrize(("spec", "lengths"), PUBLISHED_PATHS.items())
def test_published_path_lengths(spec, lengths):
    fabric = load_fabric(spec)
    found = [paths and paths.mean for paths in (path_lengths(fabric), path_lengths(fabric, via_scale_up=True))]
    assert found == pytest.approx(lengths, abs=6e-6)


@settings(max_examples=400)
@given(fabrics())
def test_every_fabric_can_be_built_and_used(fabric):
    switch = fabric.node_kind == Node.SWITCH
    assert fabric.gpus == int(re.search(r"gpus=(\d+)", fabric.name)[1])
    assert np.all(fabric.cabled_bytes_s()[switch] <= fabric.node_capacity_bytes_s[switch] * (1 + 1e-9))
    assert np.all(fabric.cabled_bytes_s()[fabric.node_kind == Node.NIC] <= 50e9 * (1 + 1e-9))
    assert np.all(fabric.link_ends[:, 0] != fabric.link_ends[:, 1])
    assert np.isfinite(fabricant.simulate(fabric, "alltoall:size=1MB").time_s)


@given(fabrics(most_gpus=70))
def test_mean_path_matches_networkx(fabric):
    paths = path_lengths(fabric)
    assert (paths and paths.mean) == pytest.approx(oracles.mean_path(fabric))


@given(st.sampled_from(["fat-tree", "rail-optimized", "hpn"]), st.integers(2, 500), st.sampled_from([16, 24, 32]))
def test_a_sprayed_clos_of_any_size_never_blocks(family, gpus, radix):
    result = fabricant.simulate(
        oracles.without_latency(f"{family}:gpus={gpus},radix={radix},domain=0"), "permutation:size=1MB"
    )
    assert result.time_s == pytest.approx(1e6 / (50e9 * 4096 / 4178))


@pytest.mark.parametrize("ratio", [2, 3, 7])
def test_oversubscription_divides_the_rate_out_of_a_leaf(ratio):
    def time_s(ratio):
        fabric = oracles.without_latency(f"fat-tree:gpus=336,radix=48,server=host,oversubscription={ratio}:1")
        return fabricant.simulate(fabric, "shift:by=168,size=1MB").time_s

    assert time_s(ratio) / time_s(1) == pytest.approx(ratio)


def test_zcube_follows_the_production_wiring():
    fabric = load_fabric("zcube:gpus=32,n=8,radix=16")
    cables = fabric.link_ends[fabric.link_kind == Link.CABLE]
    first_row, first_column = (np.flatnonzero(fabric.node_tier == tier)[0] for tier in (1, 2))

    def gpus_on(switch):
        near = cables[cables[:, 1] == switch, 0]
        return (near[fabric.node_kind[near] == Node.NIC] - 32 + 1).tolist()

    assert gpus_on(first_row) == list(range(1, 9))
    assert gpus_on(first_column) == list(range(1, 30, 4))
    assert np.count_nonzero((cables == [first_row, first_column]).all(axis=1)) == 8**2 // 32
    assert fabric.switches == 2 * 32 // 8


@pytest.mark.parametrize("q", [2, 3, 4, 5, 8, 9, 16, 25, 27, 31])
def test_field_axioms(q):
    add, multiply = field(q)
    a, b, c = np.indices((q, q, q))
    assert np.array_equal(multiply[a, add[b, c]], add[multiply[a, b], multiply[a, c]])
    assert np.array_equal(multiply[a, multiply[b, c]], multiply[multiply[a, b], c])
    assert np.all(np.sort(multiply[1:]) == np.arange(q))


@pytest.mark.parametrize("design", designs(32), ids=str)
def test_any_two_points_share_exactly_one_block(design):
    blocks = design.blocks()
    pairs = [pair for block in np.sort(blocks).tolist() for pair in combinations(block, 2)]
    assert blocks.shape == (design.b, design.k)
    assert sorted(pairs) == list(combinations(range(design.v), 2))


@pytest.mark.parametrize(
    ("spec", "gpus", "switches"),
    [
        ("bst:v=33,k=2,radix=64", 33792, 33 * 32 + 528),  # the multi-layer full mesh
        ("bst:v=993,k=32,radix=64", 63552, 3 * 993),  # the orthogonal fat-tree
        ("bst:v=7,k=3,radix=6,server=host", 42, 21),
    ],
)
def test_sparse_trees_have_their_closed_form_size(spec, gpus, switches):
    fabric = load_fabric(spec)
    assert (fabric.gpus, fabric.switches, fabric.cables) == (gpus, switches, 2 * gpus)


def test_bst_takes_the_design_with_the_fewest_switches():
    def switches(keys):
        try:
            return load_fabric(f"bst:gpus=2560,radix=32,{keys}").switches
        except InputError:
            return np.inf

    assert switches("") == min(switches(f"v={design.v},k={design.k}") for design in designs(16))


@pytest.mark.parametrize(
    "spec",
    [
        "flat:gpus=129",
        "zcube:gpus=20000",
        "fat-tree:gpus=4096,radix=32,tiers=2",
        "bst:gpus=9000,radix=16",
        "hpn:gpus=9000,radix=16",
    ],
)
def test_every_remedy_for_too_many_gpus_works(spec):
    with pytest.raises(InputError, match="too many") as refusal:
        load_fabric(spec)
    remedies = re.findall(r"(\w+)=(\d+)", str(refusal.value))
    assert {"gpus", "radix"} <= dict(remedies).keys()
    family, keys = spec.split(":")[0], dict(re.findall(r"(\w+)=(\d+)", spec))
    for name, value in remedies:
        assert load_fabric(family, **keys | {name: value}).gpus
    with pytest.raises(InputError):
        load_fabric(family, **keys | {"radix": int(dict(remedies)["radix"]) - 1})
