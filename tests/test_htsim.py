import json

import numpy as np
import pytest
from scenes import packets

import fabricant
from fabricant import InputError, Op, simulate
from fabricant.api.loading import load_workload

TOPOLOGY = """Nodes 8
Tiers 2
Podsize 8
Tier 0
Downlink_speed_Gbps 400
Radix_Down 4
Radix_Up 4
Downlink_Latency_ns 1000
Tier 1
Downlink_speed_Gbps 400
Radix_Down 2
Downlink_Latency_ns 1000
"""
OPTIONS = {"ar": {"lb": "adaptive"}, "roce": {"transport": "roce-pfc"}}


@pytest.mark.parametrize("number", range(14))
def test_completion_times_agree_with_htsim(shared, number):
    folder = shared / "packet-cases"
    case = json.loads((folder / "results.json").read_text())[number]
    kind, fabric = case["name"].split("-")[-1], fabricant.load_fabric(folder / case["topo"])
    schedule = load_workload(folder / case["cm"], fabric).schedule
    results = [packets(fabric, schedule, seed=seed, **OPTIONS.get(kind, {"lb": kind})) for seed in case["seeds"]]
    assert np.mean([result.fct_s["mean"] for result in results]) * 1e6 == pytest.approx(
        case["fct_us"]["mean"], rel=0.05
    )
    last = [run["makespan_us"] for run in case["runs"]]
    within = max(0.1 * case["makespan_us"], (max(last) - min(last)) / 2)
    assert np.mean([result.time_s for result in results]) * 1e6 == pytest.approx(case["makespan_us"], abs=within)


@pytest.mark.parametrize(("transport", "htsim_us"), [("uec", 48.8806), ("roce-pfc", 48.9395)])
def test_a_lone_flow_takes_as_long_as_in_htsim(write, transport, htsim_us):
    result = packets(write("a.topo", TOPOLOGY), write("a.cm", "0->5 start 3 size 2000000"), transport=transport)
    assert result.fct_s["max"] * 1e6 == pytest.approx(htsim_us, abs=1e-4)
    assert result.time_s * 1e6 == pytest.approx(3 + htsim_us, abs=1e-4)


def test_defaults_follow_from_the_round_trip_as_in_htsim(write):
    notes = " ".join(packets(write("a.topo", TOPOLOGY), "shift:by=1,size=1").assumptions)
    assert "8.338 µs" in notes and "holds 420.2 kB" in notes and "from 87.36 kB to 337 kB" in notes


def test_a_switchs_delay_counts_once_for_each_switch_crossed(write):
    slow = TOPOLOGY.replace("Tier 0\n", "Tier 0\nSwitch_Latency_ns 300\n") + "switch_latency_ns 500"
    traffic = write("a.cm", "0->5 start 0 size 1")
    plain, delayed = (simulate(write("a.topo", text), traffic).time_s for text in (TOPOLOGY, slow))
    assert delayed - plain == pytest.approx(1100e-9)


def test_sample_files_have_their_listed_facts(shared):
    manifest = json.loads((shared / "samples/MANIFEST.json").read_text())
    files = [
        each for each in (manifest if isinstance(manifest, list) else manifest["files"]) if each["kind"] == "htsim"
    ]
    hosts = fabricant.load_fabric("fat-tree:gpus=1024,server=host")
    assert len(files) == 9
    for each in files:
        path, expected = shared / "samples" / each["file"], each["expected"]
        if path.suffix == ".topo":
            fabric = fabricant.load_fabric(path)
            upper = fabric.node_tier[fabric.link_ends].max(axis=1)
            assert np.bincount(fabric.node_tier)[1:].tolist() == expected["switches_per_tier"]
            assert np.bincount(upper)[1:].tolist() == expected["links_below_each_tier"]
            assert (np.bincount(upper, fabric.link_rate_bytes_s) / np.bincount(upper) * 8e-9)[1:] == pytest.approx(
                expected["gbps_below_each_tier"]
            )
            assert simulate(fabric, "alltoall:size=1MB").time_s > 0
        elif expected["flow_rows"] != expected["header"]["Connections"]:
            with pytest.raises(InputError, match="promises 3,600 connections and has 240"):
                load_workload(path, hosts)
        else:
            schedule = load_workload(path, hosts).schedule
            sizes = schedule.size_bytes[schedule.kind == Op.SEND]
            assert (len(sizes), sizes[sizes < 1e18].sum()) == (expected["flow_rows"], expected["total_bytes"])


@pytest.mark.parametrize("engine", ["flow", "packet"])
@pytest.mark.parametrize(
    ("kind", "released_by"),
    [("oneshot", [1, 1]), ("multishot", [1, 2]), ("barrier count 2", [2, 2]), ("barrier count 3", [0, 0])],
)
def test_triggers(write, engine, kind, released_by):
    lines = [
        f"{n}->{n + 4} id {n + 1} start 0 size {size} send_done_trigger 7" for n, size in enumerate([9e5, 1e5, 5e5])
    ]
    text = "\n".join(
        ["Nodes 8", "Connections 5", "Triggers 1", *lines, *["3->7 trigger 7 size 100"] * 2, f"trigger id 7 {kind}"]
    )
    table = simulate(write("a.topo", TOPOLOGY), write("a.cm", text), engine=engine).flows()
    assert table["start_s"][3:].to_list() == pytest.approx(table["finish_s"][released_by].to_list())


def test_endless_flows_need_a_limit(write):
    files = write("a.topo", TOPOLOGY), write("a.cm", "0->5 start 0 size 0")
    with pytest.raises(InputError, match=r"endless.*--until"):
        packets(*files)
    assert packets(*files, until="1ms").fabric_bytes == pytest.approx(1e-3 * 50e9 * 4096 / 4160, rel=0.01)


def test_a_huge_start_needs_its_unit(write):
    fabric, traffic = write("a.topo", TOPOLOGY), write("a.cm", "0->5 start 5000000 size 1")
    with pytest.raises(InputError, match="microseconds or picoseconds"):
        simulate(fabric, traffic)
    assert simulate(fabric, f"{traffic}:start_unit=ps").run.start_s[0] == pytest.approx(5e-6)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("Radix_Down 2", "Radix_Down 3", "Tier 1 has Radix_Down 3, but each of its switches has 2"),
        ("Radix_Up 4", "Radix_Upp 4", "line 7.*Did you mean 'Radix_Up'"),
        ("Radix_Up 4", "Radix_Up four", "line 7: 'four'"),
        ("Radix_Up 4\n", "", "Tier 0 has no 'Radix_Up'"),
        ("Tiers 2", "Tiers 3", "says Tiers 3 and describes these: 0, 1"),
        ("Radix_Down 4", "Radix_Down 4\nradix_down 2", "line 7.*repeats"),
        ("Nodes 8", "Nodes 9", "Nodes and Podsize do not divide"),
    ],
)
def test_a_bad_topology_is_refused(write, old, new, message):
    with pytest.raises(InputError, match=message):
        fabricant.load_fabric(write("a.topo", TOPOLOGY.replace(old, new)))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("0->8 start 0 size 1", "line 1: 0->8 must join two hosts"),
        ("0->1 start 0", "needs 'size'"),
        ("0->1 start 0 sise 5", "Did you mean 'size'"),
        ("0->1 trigger 1 size 5", "trigger 1 is not defined"),
        ("0->1 trigger 1 size 5\ntrigger id 1 oneshot", "needs 1 signals and gets 0"),
        ("0->1 trigger 1 size 5 send_done_trigger 1\ntrigger id 1 oneshot", "cycle: line 1 waits for line 2"),
        ("0->1 trigger 1 size 5 send_done_trigger 1\ntrigger id 1 multishot", "cycle"),
        ("Nodes 8", "no flows"),
    ],
)
def test_bad_traffic_is_refused(write, text, message):
    with pytest.raises(InputError, match=message):
        simulate(write("a.topo", TOPOLOGY), write("a.cm", text))
