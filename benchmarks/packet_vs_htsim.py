"""Run the packet engine beside htsim: `python benchmarks/packet_vs_htsim.py HTSIM_UEC CASES [WORD]`.

HTSIM_UEC is the path of htsim's UEC program, with htsim_roce beside it. CASES is a folder with a results.json that
lists .topo and .cm files with htsim's flags, or `fresh` for other sizes and oversubscriptions, drawn here. WORD picks
the cases that contain it. Completion times are means over a case's seeds, and CPU time and memory are of one run.
"""

import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

COUNTED_FROM_S = 3
UEC = "-linkspeed {mbps} -mtu 4160 -sender_cc_only -sender_cc_algo nscc -end 1000000"
BALANCING = {
    "ecmp": "-strat ecmp_host -load_balancing_algo oblivious -paths 1",
    "spray": "-strat ecmp_host -load_balancing_algo oblivious -paths 256",
    "reps": "-strat ecmp_host -load_balancing_algo reps -paths 256",
    "ar": "-strat ecmp_ar -ar_method queue -ar_granularity packet -load_balancing_algo oblivious",
}
OURS = {"ar": ["--lb", "adaptive"], "roce": ["--transport", "roce-pfc"]}
# Radixes down and up by tier, Gb/s, link and switch delay in ns, pattern, bytes, balancing.
FRESH = [
    (([16, 16], [8]), 200, 500, 200, "permutation", 4_000_000, "spray"),
    (([24, 12], [8]), 400, 1000, 0, "permutation", 3_000_000, "ecmp"),
    (([32, 16], [4]), 100, 1000, 0, "permutation", 1_000_000, "ar"),
    (([6, 6, 12], [6, 3]), 800, 600, 400, "permutation", 3_000_000, "reps"),
    (([4, 4, 8], [4, 1]), 100, 1000, 0, "permutation", 2_000_000, "spray"),
    (([16, 16], [16]), 400, 1000, 0, "incast", 300_000, "spray"),
    (([8, 8], [4]), 200, 2000, 0, "incast", 5_000_000, "ecmp"),
    (([8, 8], [4]), 400, 1000, 0, "all-to-all", 200_000, "reps"),
    (([8, 8], [8]), 400, 1000, 0, "all-to-all", 30_000, "spray"),
]


def fresh_cases(folder):
    rng = np.random.default_rng(1)
    for (down, up), gbps, link_ns, switch_ns, pattern, size, balancing in FRESH:
        hosts = int(np.prod(down))
        name = f"{hosts}_{max(d // u for d, u in zip(down, up, strict=False))}to1_{gbps}G-{pattern}_{size}-{balancing}"
        lines = [f"Nodes {hosts}", f"Tiers {len(down)}", f"Podsize {down[0] * down[1]}"]
        for tier, radix in enumerate(down):
            lines += [f"Tier {tier}", f"Downlink_speed_Gbps {gbps}", f"Radix_Down {radix}"]
            lines += [f"Downlink_Latency_ns {link_ns}", f"Switch_Latency_ns {switch_ns}"]
            lines += [f"Radix_Up {up[tier]}", f"Oversubscribed {radix // up[tier]}"] if tier < len(up) else []
        (folder / f"{name}.topo").write_text("\n".join(lines) + "\n")
        order = rng.permutation(hosts)
        pairs = {
            "permutation": list(zip(order, np.roll(order, 1), strict=True)),
            "incast": [(source, order[0]) for source in order[1 : hosts // 2]],
            "all-to-all": [(order[n], order[n - step]) for n in range(hosts) for step in range(1, hosts)],
        }[pattern]
        flows = (f"{source}->{target} id {n} start 0 size {size}" for n, (source, target) in enumerate(pairs, 1))
        (folder / f"{name}.cm").write_text("\n".join([f"Nodes {hosts}", f"Connections {len(pairs)}", *flows]) + "\n")
        flags = f"-topo {name}.topo -tm {name}.cm -nodes {hosts} {UEC.format(mbps=gbps * 1000)} {BALANCING[balancing]}"
        runs = [{"flags": f"{flags} -seed {seed}"} for seed in range(1, 6 if balancing == "ecmp" else 2)]
        yield {"name": name, "topo": f"{name}.topo", "cm": f"{name}.cm", "binary": "htsim_uec", "runs": runs}


def measured(command, folder):
    """A command's output, CPU seconds and peak bytes."""
    with tempfile.TemporaryFile("w+") as output:
        _, status, usage = os.wait4(subprocess.Popen(command, cwd=folder, stdout=output).pid, 0)
        if status:
            sys.exit(f"Failed: {' '.join(map(str, command))}")
        output.seek(0)
        return output.read(), usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024


def theirs(program, case, folder, scratch):
    """The mean completion time and the last finish in seconds, CPU seconds and peak bytes."""
    figures = []
    for run in case["runs"][: 1 if "fct_us" in case else None]:
        flags = [str(folder / word) if word.endswith((".topo", ".cm")) else word for word in run["flags"].split()]
        text, *cost = measured([program.with_name(case["binary"]), *flags], scratch)
        finish_s = np.array(re.findall(r"finished at ([\d.e+]+)", text), float) * 1e-6
        figures.append([finish_s.mean(), finish_s.max(), *cost])  # fresh flows all start at 0
    if "fct_us" in case:
        return case["fct_us"]["mean"] * 1e-6, case["makespan_us"] * 1e-6, *figures[0][2:]
    return *np.mean(figures, axis=0)[:2], *figures[0][2:]


def ours(case, folder):
    kind, figures = case["name"].split("-")[-1], []
    command = [sys.executable, "-m", "fabricant", "simulate", case["topo"], case["cm"], "--engine", "packet", "--json"]
    for seed in range(len(case["runs"])):
        options = [*OURS.get(kind, ["--lb", kind]), "--seeds", "1", "--seed", str(seed)]
        text, whole_s, peak_bytes = measured([*command, *options], folder)
        found = json.loads(text)
        figures.append([found["fct_s"]["mean"], found["time_s"], found["engine_cpu_s"], peak_bytes, whole_s])
    return *np.mean(figures, axis=0)[:2], *np.median(figures, axis=0)[2:]


def main(program, cases, word=""):
    print("| Case | Mean time | Last finish | htsim | Fabricant | Ratio | Whole command | Memory, htsim | Ours |")
    print("|---|--:|--:|--:|--:|--:|--:|--:|--:|")
    ratios = []
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch if cases == "fresh" else cases).resolve()
        listed = fresh_cases(folder) if cases == "fresh" else json.loads((folder / "results.json").read_text())
        for case in (case for case in listed if word in case["name"]):
            their_mean_s, their_last_s, their_s, their_bytes = theirs(Path(program).resolve(), case, folder, scratch)
            mean_s, last_s, our_s, our_bytes, whole_s = ours(case, folder)
            gaps = f"{mean_s / their_mean_s - 1:+.1%} | {last_s / their_last_s - 1:+.1%}"
            times = f"{their_s:.3g} s | {our_s:.3g} s | {their_s / our_s:.0f} | {whole_s:.2g} s"
            print(
                f"| {case['name']} | {gaps} | {times} | {their_bytes / 1e6:,.0f} MB | {our_bytes / 1e6:,.0f} MB |",
                flush=True,
            )
            ratios += [their_s / our_s] if their_s > COUNTED_FROM_S else []
    if ratios:
        mean = statistics.geometric_mean(ratios)
        print(f"\n{len(ratios)} cases over {COUNTED_FROM_S} s: geometric mean {mean:.0f}, least {min(ratios):.0f}")


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    main(*sys.argv[1:])
