import numpy as np
import pytest
from scenes import flows, leaf_spine

import fabricant
from fabricant.analysis.diagnosis import diagnose

TREE = "fat-tree:gpus=64,radix=16,server=host"
SHORT = np.arange(90)
# Three senders keep starting short flows on the one link that a long flow needs.
STARVED = flows(np.r_[0, 1 + SHORT % 3], np.r_[4, 5 + SHORT % 3], np.r_[2e7, [1e6] * 90], np.r_[0, SHORT // 3 * 82e-6])
SCENES = {
    "elephant": (leaf_spine(2, 4, 1, uplink=0.25), flows(0, 1, 1e7), {"lb": "ecmp"}, "--lb spray"),
    "polarization": (
        "fat-tree:gpus=128,radix=8,server=host",
        "alltoall:size=4MB",
        {"lb": "ecmp", "same_hash": True},
        "drop",
    ),
    "collision": (TREE, "permutation:size=500kB", {"lb": "ecmp"}, "--lb te"),
    "incast": (TREE, "incast:senders=16,size=2MB", {}, "let each"),
    "asymmetry": (leaf_spine(4, 4, 3, {(1, 0): 0.25}), "shift:by=3,size=8MB", {}, "run "),
    "reordering": (
        TREE,
        "permutation:size=1MB",
        {"engine": "packet", "transport": "roce", "lb": "spray"},
        "--transport uec",
    ),
    "starvation": (leaf_spine(2, 1, 4), STARVED, {"lb": "ecmp"}, "times the bandwidth"),
    "oversubscription": (f"{TREE},oversubscription=3", "shift:by=32,size=4MB", {}, "3 times"),
    "placement": (
        "fat-tree:gpus=256,radix=64,oversubscription=7",
        "allreduce:size=1GB,group=56,ranks=224",
        {"placement": "random"},
        "--placement",
    ),
}


@pytest.mark.parametrize("mode", SCENES)
def test_each_failure_is_found_and_its_remedy_removes_it(mode):
    fabric, workload, options, change = SCENES[mode]
    explanation = fabricant.explain(fabric, workload, **options)
    (finding,) = (finding for finding in explanation.findings if finding.mode == mode)
    assert finding.flows and (finding.links or mode == "reordering") and "saves" in finding.remedy
    remedy = next(remedy for remedy in explanation.remedies if change in remedy.change)
    cured = remedy.trial.traffic().run(remedy.trial.policy)
    assert remedy.gain > 0.2 and mode not in [finding.mode for finding in diagnose(cured)]
    assert mode != "placement" or not diagnose(cured)
    assert [remedy.gain for remedy in explanation.remedies] == pytest.approx(
        sorted((remedy.gain for remedy in explanation.remedies), reverse=True), abs=1e-4
    )


@pytest.mark.parametrize("mode", ["elephant", "polarization", "collision", "incast", "asymmetry", "oversubscription"])
@pytest.mark.parametrize("engine", ["flow", "packet"])
def test_a_plain_failure_is_not_taken_for_another(mode, engine):
    fabric, workload, options, _ = SCENES[mode]
    assert [finding.mode for finding in fabricant.explain(fabric, workload, engine=engine, **options).findings] == [
        mode
    ]


@pytest.mark.parametrize(
    ("fabric", "workload", "options"),
    [
        (TREE, "permutation:size=8MB", {}),
        (TREE, "permutation:size=2MB", {"engine": "packet"}),
        (TREE, "permutation:size=2MB", {"engine": "packet", "lb": "adaptive"}),
        (TREE, "permutation:size=8MB", {"lb": "te"}),
        (TREE, "alltoall:size=64MB", {}),
        (TREE, "halo:dims=4x4x4,size=1MB", {}),
        (TREE, "poisson:load=0.3", {"lb": "ecmp"}),
        (TREE, "poisson:load=0.6", {}),
        ("flat:gpus=32,server=host", "permutation:size=8MB", {"engine": "packet", "transport": "roce"}),
        ("rail-optimized:gpus=256", "allreduce:size=1GB", {"lb": "ecmp"}),
        ("zcube:gpus=1024", "train:model=llama3-70b,tp=8,pp=4", {}),
        ("flat:gpus=8", "allreduce:size=1GB", {}),
    ],
)
def test_a_healthy_run_has_no_findings(fabric, workload, options):
    assert fabricant.explain(fabric, workload, **options).findings == ()


def test_a_collapse_of_shortest_paths_is_met_with_detours():
    explanation = fabricant.explain("zcube:n=8,server=host", "transpose:size=8MB")
    assert "--lb diffr" in explanation.findings[0].remedy


def test_a_busy_relay_is_met_by_turning_pxn_off():
    assert (
        fabricant.explain("rail-optimized:gpus=256", "permutation:size=8MB").findings[0].remedy.startswith("--no-pxn")
    )


def test_the_command_says_which_remedies_need_hardware(command):
    found = command("explain", TREE, "permutation:size=8MB", "--lb", "ecmp", "--json")
    assert {"mode", "evidence", "remedy"} <= found["findings"][0].keys()
    hardware = {remedy["change"]: remedy["new_hardware"] for remedy in found["remedies"]}
    assert not hardware["--qps 4"] and hardware["--lb adaptive"]


@pytest.mark.parametrize("options", [{"lb": "ecmp", "qps": 4}, {"lb": "te"}, {"lb": "reps", "engine": "packet"}])
def test_a_slow_link_is_named_under_any_method(options):
    fabric, traffic = leaf_spine(2, 4, 4, {(0, 0): 0.25}), flows(np.arange(4), 4 + np.arange(4), 8e6)
    findings = fabricant.explain(fabric, traffic, **options).findings
    assert any(finding.mode == "asymmetry" and "runs at 100 Gb/s" in finding.evidence for finding in findings)


def test_a_slow_nic_is_named(write):
    fabric = write("f.csv", "\n".join(["a,b,gbps", *(f"h{n},s,{100 if n == 5 else 400}" for n in range(8))]))
    (finding,) = fabricant.explain(fabric, "allreduce:size=64MB").findings
    assert finding.mode == "asymmetry" and "h5" in finding.links[0] and "saves 75%" in finding.remedy


@pytest.mark.parametrize("start_s", [5e-6 * np.arange(12), 1e-3 * (np.arange(12) // 3), 1e-3 * (np.arange(24) // 3)])
def test_an_incast_need_not_start_at_once(start_s):
    traffic = flows(16 + np.arange(len(start_s)), 0, 2e6, start_s)
    assert [finding.mode for finding in fabricant.explain(TREE, traffic).findings] == ["incast"]
