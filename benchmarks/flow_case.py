"""Run one flow case on the flow engine: `python benchmarks/flow_case.py CASE.json.gz FINISH.txt`.

A case is `{"links": [bytes/s], "flows": [{"bytes", "start", "path", "after"}]}`. This writes one finish time a line
and prints the CPU time from the case's arrays to its finish times, which leaves out parsing and loading the kernels.
"""

import gzip
import json
import sys
import time
from pathlib import Path

import numpy as np

from fabricant.engines.flow.simulator import FlowSimulator


def read_case(path):
    with (gzip.open if str(path).endswith(".gz") else open)(path, "rt") as file:
        return json.load(file)


def as_arrays(case):
    flows = case["flows"]
    return {
        "capacity": np.array(case["links"], float),
        "lengths": np.array([len(flow["path"]) for flow in flows], int),
        "links": np.array([link for flow in flows for link in flow["path"]], int),
        "size_bytes": np.array([flow["bytes"] for flow in flows], float),
        "start_s": np.array([flow.get("start", 0) for flow in flows], float),
        "before": np.array([leader for flow in flows for leader in flow.get("after", ())], int),
        "after": np.array([index for index, flow in enumerate(flows) for _ in flow.get("after", ())], int),
    }


def finish_times(capacity, lengths, links, **tasks):
    simulator = FlowSimulator(capacity)
    simulator.add_tasks(simulator.add_routes(lengths, links), **tasks)
    simulator.advance()
    return simulator.finish_s


def main(case_path, finish_path):
    arrays = as_arrays(read_case(case_path))
    finish_times(**as_arrays({"links": [1], "flows": [{"bytes": 1, "path": [0]}]}))
    began = time.process_time()
    finish_s = finish_times(**arrays)
    sim_cpu_s = time.process_time() - began
    np.savetxt(Path(finish_path), finish_s, fmt="%.17g")
    print(json.dumps({"sim_cpu_s": sim_cpu_s}))


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(*sys.argv[1:])
