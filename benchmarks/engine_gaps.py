"""The packet engine's time against the flow engine's: `python benchmarks/engine_gaps.py`. Prints a Markdown table."""

from concurrent.futures import ThreadPoolExecutor
from itertools import product

import numpy as np

import fabricant

FABRICS = [
    "fat-tree:gpus=64,radix=16",
    "fat-tree:gpus=64,radix=16,oversubscription=3",
    "rail-optimized:gpus=64,radix=8",
    "hpn:gpus=64,radix=16",
    "zcube:gpus=64",
    "bst:gpus=64,radix=12",
    "dragonfly:gpus=64,radix=12",
    "torus:dims=4x4x4",
]
WORKLOADS = {
    "All-reduce": "allreduce:size=2GiB",
    "All-gather": "allgather:size=4GiB",
    "All-to-all": "alltoall:size=256MiB",
    "Training": "train:layers=8,hidden=2048,heads=16,vocab=32000,seq=2048,tp=4,pp=2",
    "Permutation": "permutation:size=32MB",
}
POLICIES = {"sprayed": {}, "hashed": {"lb": "ecmp", "qps": 4}}


def gap(fabric, workload, policy):
    packet, flow = (fabricant.simulate(fabric, workload, engine=e, seeds=1, **policy) for e in ("packet", "flow"))
    return packet.time_s / flow.time_s - 1


def main():
    print(f"| Fabric | Policy | {' | '.join(WORKLOADS)} |\n|---|---|{'--:|' * len(WORKLOADS)}")
    gaps = []
    with ThreadPoolExecutor(2) as pool:
        for fabric, (name, policy) in product(FABRICS, POLICIES.items()):
            cases = [(fabric, workload, policy) for workload in WORKLOADS.values()]
            gaps.append(list(pool.map(lambda case: gap(*case), cases)))
            print(f"| `{fabric}` | {name} | {' | '.join(f'{each:+.1%}' for each in gaps[-1])} |", flush=True)
    print(f"| **Mean size** | | {' | '.join(f'**{each:.1%}**' for each in np.abs(gaps).mean(axis=0))} |")


if __name__ == "__main__":
    main()
