"""The load-balancing methods: what each one sees and decides, and what it needs."""

from enum import IntEnum
from typing import NamedTuple


class Rule(IntEnum):
    """How a switch picks among equal ports from the headers alone. Control packets always go by it."""

    HASH = 0
    WEIGHTS = 1
    CONSISTENT = 2
    DESTINATION = 3
    NUMBER = 4  # the header spells out the path


class Entropy(IntEnum):
    """How a sender varies its packets' headers."""

    FIXED = 0
    ROTATED = 1
    RECYCLED = 2


class Steering(IntEnum):
    """What a switch does to a data packet in place of its rule."""

    NONE = 0
    LOCAL = 1
    NEXT_HOP = 2
    END_TO_END = 3
    PLANNED = 4  # the first switch reads the packet's waypoint from a table
    UGAL = 5


DETOURS = (Steering.PLANNED, Steering.UGAL)


class Method(NamedTuple):
    tier: str
    about: str  # a sentence, whose braces take the method's keys
    needs: str = ""  # hardware beyond switches that hash and NICs that suit the order of its packets
    rule: Rule = Rule.HASH
    entropy: Entropy = Entropy.FIXED
    steering: Steering = Steering.NONE
    keys: tuple[str, ...] = ()
    defaults: tuple[tuple[str, float], ...] = ()
    reacts_to: str = ""  # what it follows that the flow engine lacks


_QUALITY = ("bands", "load_weight", "load_window", "full_queue")
_BANDS = "{bands} quality bands"
_LOAD = "each port's queue and recent load"

METHODS = {
    "ecmp": Method("static", "Hashing is ECMP on the RoCE 5-tuple"),
    "wcmp": Method("static", "Hashing is weighted by the capacity behind each port (WCMP)", rule=Rule.WEIGHTS),
    "consistent": Method(
        "static", "Hashing is consistent, so that losing a port moves only its own flows", rule=Rule.CONSISTENT
    ),
    "dmodk": Method(
        "static",
        "Each switch deals destinations over its shortest paths in turn (d-mod-k)",
        "InfiniBand, or static routes",
        Rule.DESTINATION,
    ),
    "spray": Method(
        "static",
        "Spraying splits traffic evenly over each switch's shortest paths, with no detours",
        entropy=Entropy.ROTATED,
        keys=("entropies",),
    ),
    "assigned-flow": Method(
        "dynamic",
        f"A switch gives each new flow a port in the best of {_BANDS}, for good",
        "switches with dynamic load balancing",
        steering=Steering.LOCAL,
        keys=_QUALITY,
        defaults=(("gap", 1e9),),
        reacts_to=_LOAD,
    ),
    "flowlet": Method(
        "dynamic",
        f"After a gap of {{gap}} in a flow, a switch gives it a port in the best of {_BANDS}",
        "switches with dynamic load balancing",
        steering=Steering.LOCAL,
        keys=("gap", *_QUALITY),
        defaults=(("gap", 256e-6),),
        reacts_to="the gaps between packets",
    ),
    "adaptive": Method(
        "dynamic",
        f"A switch gives each packet a port in the best of {_BANDS}",
        "switches with adaptive routing",
        steering=Steering.LOCAL,
        keys=_QUALITY,
        defaults=(("load_weight", 0.0),),
        reacts_to="each port's queue",
    ),
    "reps": Method(
        "dynamic",
        "REPS reuses up to {recycled} entropy values that came back unmarked, and else draws one at random",
        entropy=Entropy.RECYCLED,
        keys=("entropies", "recycled", "freeze"),
        reacts_to="congestion marks",
    ),
    "nnhn": Method(
        "global",
        "A switch picks by the quality of its own port and of the next switch's, which it hears every {heartbeat}",
        "switches that exchange link quality",
        steering=Steering.NEXT_HOP,
        keys=("heartbeat", "gap", *_QUALITY),
        defaults=(("heartbeat", 20e-3),),
        reacts_to=_LOAD,
    ),
    "glb": Method(
        "global",
        "A switch picks by the quality of the whole path ahead, which it hears every {heartbeat}",
        "switches that exchange path quality",
        steering=Steering.END_TO_END,
        keys=("heartbeat", "gap", *_QUALITY),
        reacts_to=_LOAD,
    ),
    "te": Method(
        "engineered",
        "A controller that knows every flow and its bytes gives each one a shortest path, before the run",
        "a controller that sets each flow's path",
        Rule.NUMBER,
    ),
    "source": Method(
        "engineered",
        "Each connection takes its shortest paths in turn, written into its packets as SRv6 micro-segments",
        "SRv6 in switches and NICs",
        Rule.NUMBER,
        Entropy.ROTATED,
        keys=("entropies", "deny"),
    ),
    "valiant": Method(
        "detour",
        "Valiant routing sends each packet by way of a random switch that has GPUs",
        "switches that can detour",
        entropy=Entropy.ROTATED,
        steering=Steering.PLANNED,
    ),
    "ugal": Method(
        "detour",
        "With UGAL the first switch sends a packet by way of a random switch when queue times hops is less that way",
        "switches that can detour",
        entropy=Entropy.ROTATED,
        steering=Steering.UGAL,
        keys=("bias",),
        defaults=(("load_weight", 0.0),),
        reacts_to="each port's queue",
    ),
    "diffr": Method(
        "detour",
        "DiffR keeps traffic on its shortest paths unless they would hold it back, and then detours part of it over "
        "idle links. This reconstruction plans the shares from the workload's bytes, before the run",
        "switches that can detour and a controller that knows the traffic",
        entropy=Entropy.ROTATED,
        steering=Steering.PLANNED,
    ),
}
