import numpy as np
import pytest
import strategies
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import fabricant
from fabricant import InputError, simulate
from fabricant.base.hostlist import expand_hosts

TREE = "fat-tree:gpus=128,radix=32"


def ranks(*workloads, fabric=TREE, **options):
    """The GPUs of each workload, in rank order."""
    jobs = simulate(fabric, *(f"allreduce:size=1,{keys}" for keys in workloads), **options).traffic.jobs
    return [job.schedule.group_gpus.tolist() for job in jobs]


@pytest.mark.parametrize(
    ("text", "hosts"),
    [
        ("n[08-10,3],login", ["n08", "n09", "n10", "n3", "login"]),
        ("r[1-2]n[0-1]-ib", ["r1n0-ib", "r1n1-ib", "r2n0-ib", "r2n1-ib"]),
        (" a1 , a[2, 4 - 5]\nb ", ["a1", "a2", "a4", "a5", "b"]),
    ],
)
def test_host_lists_expand_as_in_slurm(text, hosts):
    assert expand_hosts(text) == hosts


def test_a_host_list_gives_its_servers_in_its_order():
    assert ranks("", placement="server[5,2]") == [[*range(40, 48), *range(16, 24)]]
    assert ranks("hosts=node[01,03]", "ranks=16") == [[*range(8, 16), *range(24, 32)], [*range(32, 48)]]


def test_a_files_hosts_go_by_name(write):
    fabric = write("f.csv", "\n".join(["a,b,gbps", *(f"Node{n:02},s,400" for n in range(1, 9))]))
    assert ranks("", fabric=fabric, placement="node[07-08,02]") == [[6, 7, 1]]


def test_rail_order_stays_on_a_jobs_own_servers():
    assert ranks("ranks=24", placement="rail")[0][:7] == [0, 8, 16, 1, 9, 17, 2]


def test_fragments_are_runs_of_whole_servers():
    (gpus,) = ranks("", fabric="fat-tree:gpus=8000", placement="fragmented")
    servers = np.reshape(gpus, (-1, 8))
    assert sorted(gpus) == list(range(8000)) and np.all(np.diff(servers) == 1)
    assert np.mean(np.diff(servers[:, 0]) == 8) == pytest.approx(3 / 4, abs=0.05)


@settings(max_examples=25)
@given(strategies.fabrics(most_gpus=120), st.sampled_from(["permutation:", "allreduce:", "shift:by=9,"]), st.booleans())
def test_affine_placement_is_never_slower_and_moves_each_rank_to_a_gpu_of_its_own(fabric, workload, hashed):
    assume(fabric.gpus > 9)
    options = {"lb": "ecmp" if hashed else "spray", "seeds": 1}
    plain, affine = (
        simulate(fabric, f"{workload}size=8MB", placement=way, **options) for way in ("contiguous", "affine")
    )
    moves = set(zip(plain.traffic.schedule.group_gpus, affine.traffic.schedule.group_gpus, strict=True))
    assert affine.time_s <= plain.time_s and len(moves) == len({to for _, to in moves}) == fabric.gpus


@pytest.mark.parametrize(
    ("fabric", "workload"),
    [
        ("bst:gpus=448,radix=16,server=host", "shift:by=32,size=80MB"),
        ("fat-tree:gpus=512,radix=32,oversubscription=7,server=host", "permutation:size=80MB"),
    ],
)
def test_affine_placement_finds_an_order_in_which_the_fabric_is_no_limit(fabric, workload):
    result = simulate(fabric, workload, placement="affine")
    assert (
        result.time_s == pytest.approx(result.bound_s, rel=0.01)
        and simulate(fabric, workload).time_s > 5 * result.time_s
    )


@pytest.mark.parametrize(
    ("placement", "message"),
    [
        ("afine", "Did you mean 'affine'"),
        ("server[3-99]", "no host 'server16'"),
        ("server[3-1]", "runs backwards"),
        ("server[1-2", "not a host list"),
        ("a1,b1", "twice"),
        ("n[0-99999999999]", "limit"),
        ("server3", "its host list has 8"),
    ],
)
def test_a_bad_placement_is_refused(placement, message):
    with pytest.raises(InputError, match=message):
        fabricant.simulate(TREE, "allreduce:size=1,ranks=16", placement=placement)
