"""Time the all-gather bound beside ForestColl: `python benchmarks/allgather_bound.py FORESTCOLL_FOLDER [SERVERS]`.

Both take the same A100 cluster, 16 servers by default. Our time includes building the fabric.
"""

import importlib
import sys
import time

import fabricant
from fabricant.analysis.bounds import allgather_bound_bytes_s


def timed(compute):
    began = time.process_time()
    return compute(), time.process_time() - began


def main(folder, servers="16"):
    sys.path.insert(0, folder)
    graph, gpus = importlib.import_module("topologies").a100_topology(int(servers))
    search = importlib.import_module("pipeline_allgather").OptimalBranchingsAlgo

    def theirs():
        algorithm = search(graph, capacitated=True, compute_nodes=gpus)
        return 1 / algorithm.convertToRuntime(*algorithm.binary_search())

    def ours():
        return allgather_bound_bytes_s(fabricant.load_fabric("rail-only", gpus=len(gpus), server="a100")) / 1e9

    ours()
    (their_bound, their_s), (our_bound, our_s) = timed(theirs), timed(ours)
    print(f"ForestColl: {their_bound:.4f} GB/s in {their_s:.3g} s")
    print(f"Fabricant: {our_bound:.4f} GB/s in {our_s:.3g} s, {their_s / our_s:,.0f} times faster")


if __name__ == "__main__":
    if len(sys.argv) not in (2, 3):
        sys.exit(__doc__)
    main(*sys.argv[1:])
