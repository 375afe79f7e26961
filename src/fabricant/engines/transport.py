"""Transports: what NICs and switch buffers do. Each is a preset of the same keys."""

from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from fabricant.base.errors import unknown
from fabricant.base.specs import Amount, Bytes, Fraction, Rate, Seconds, Share, Spec, key, split_spec
from fabricant.base.units import parse_bytes
from fabricant.routing.hashing import SOURCE_PORTS
from fabricant.routing.policy import Policy

MOST_LANES = 15
_LISTED_PATHS = 256
_Header = Annotated[float, BeforeValidator(parse_bytes), Field(ge=0, le=4096)]
_Size = Annotated[float, BeforeValidator(parse_bytes), Field(ge=0, le=1e12)]
_Payload = Annotated[float, BeforeValidator(parse_bytes), Field(ge=64, le=2**24)]
_Time = Annotated[Seconds, Field(ge=1e-9, le=10)]
_Rounds = Annotated[int, Field(ge=0, le=250)]

_LOSSLESS: dict[str, object] = {"recovery": "go-back-n", "trim": False, "flow_control": "pfc", "congestion": "none"}
PRESETS: dict[str, dict[str, object]] = {
    "uec": {},
    "roce": _LOSSLESS | {"congestion": "dcqcn"},
    "roce-pfc": _LOSSLESS,
    # The local route header (8 bytes), transport header (12), two CRCs (6) and framing (4).
    "ib": _LOSSLESS | {"flow_control": "credit", "header": 30},
    "mrc": {"path_states": True, "pooled": True, "entropies": _LISTED_PATHS},
}
ABOUT = {
    "uec": "Ultra Ethernet: NSCC windows, any order, selective ACKs and trimming",
    "roce": "RoCEv2: DCQCN, PFC and go-back-N",
    "roce-pfc": "RoCEv2 with PFC and go-back-N, and no congestion control",
    "ib": "InfiniBand: credit flow control and go-back-N, and no congestion control",
    "mrc": "MRC: as uec, with a state for each path, probes, and one backlog over all of a NIC's ports",
}
_PAPER_DCQCN: dict[str, object] = {
    **{"ecn_low": "5kB", "ecn_high": "200kB", "mark_chance": 0.01, "clamp": True, "fast_rounds": 5},
    **{"alpha_every": "55us", "cut_every": "50us", "raise_every": "55us", "raise_bytes": "10MB"},
    **{"additive": "0.1%", "hyper": "1%"},
}
_HTSIM: dict[str, object] = {
    "header": 64,
    "completion": "acknowledged",
    "least_bdp": 0,
    "same_buffers": True,
    "entropies": _LISTED_PATHS,
}
_HTSIM_ROCE: dict[str, object] = {"pad": True, "ack_every": 1, "control_priority": False}
_HTSIM_PFC: dict[str, object] = {"xoff": 15 * 4096, "xon": 12 * 4096}


class Transport(Spec):
    name = "transport"
    example = "--transport uec:trim=false,buffer=1MB"

    preset: str = key("uec", "the preset")
    like: Literal["fabricant", "htsim"] = key("fabricant", "whose defaults to take; htsim's with its files")
    payload: _Payload | None = key(None, "data bytes in a full packet; default: the catalogue's")
    header: _Header | None = key(None, "bytes that a packet adds; default: the catalogue's")
    control: _Header | None = key(None, "bytes of an ACK, a NACK or a trimmed packet; default: a header")
    ack_every: Annotated[Bytes, Field(le=2**30)] = key(16384.0, "data bytes between ACKs")
    entropies: Annotated[int, Field(ge=1, le=SOURCE_PORTS)] = key(SOURCE_PORTS, "the values that a sender sprays over")
    pad: bool = key(False, "fill the last packet")
    completion: Literal["delivered", "acknowledged"] = key("delivered", "when a transfer counts as finished")
    recovery: Literal["selective", "go-back-n"] = key("selective", "what is sent again after a gap")
    reorder: _Size = key(0.0, "how far past a gap a go-back-N receiver keeps packets")
    timeout: _Time | None = key(None, "after a loss; default: 15us and six times a full buffer's wait")
    chunk: _Payload = key(65536.0, "bytes that cross a scale-up link at once")
    send_ahead: bool = key(True, "time a packet as it joins a lossy queue that is too short to mark, which is quicker")

    rtt: _Time | None = key(None, "the round trip that sizes the rest; default: of the longest path, unloaded")
    least_bdp: Amount = key(32.0, "the fewest packets that this round trip is taken to hold")
    buffer: Bytes | None = key(None, "of an output queue, or of a lane under credits; default: a round trip's bytes")
    same_buffers: bool = key(False, "size every buffer by the NICs' rate, and not by its own port's")
    trim: bool = key(True, "cut what does not fit to its header, and do not drop it")
    control_priority: bool = key(True, "control packets have a queue of their own, which goes first")
    ecn_low: _Size | None = key(None, "the queue at which marking starts")
    ecn_high: Bytes | None = key(None, "the queue past which every packet is marked")
    mark_chance: Share | None = key(None, "the chance of a mark just below ecn_high")
    flow_control: Literal["none", "pfc", "credit"] = key("none", "between a port and the next switch")
    xoff: Bytes | None = key(None, "bytes held from one port and lane that pause it")
    xon: _Size | None = key(None, "and that resume it; default: three packets fewer")
    headroom: _Size | None = key(None, "bytes past xoff before packets are dropped; default: enough")
    lanes: Annotated[int, Field(ge=1, le=MOST_LANES)] | None = key(None, "virtual lanes; default: enough for safety")

    congestion: Literal["nscc", "dcqcn", "none"] = key("nscc", "the sender's congestion control")
    deepest_cut: Share = key(0.5, "the most that one cut takes off a window or a rate")
    window: Annotated[float, Field(gt=0, le=1000)] = key(1.5, "NSCC: the largest window, in round trips")
    target: _Time | None = key(None, "NSCC: the target delay; default: 0.75 round trips, or 1 without trimming")
    reference_bdp: Bytes = key(150_000.0, "NSCC: increases grow with a round trip's bytes over this")
    reference_rtt: _Time = key(12e-6, "NSCC: the round trip that the proportional increase is set for")
    proportional: Amount = key(4.0, "NSCC: the increase below the target, in packets")
    fair: Amount = key(5.0, "NSCC: the increase above it without a mark, in packets")
    eta: Amount = key(0.15, "NSCC: the steady increase, in packets a round trip")
    fast: Amount = key(0.25, "NSCC: the increase for each byte on a calm path")
    calm: _Time = key(1e-6, "NSCC: the delay below which a path is calm")
    gamma: Share = key(0.8, "NSCC: the strength of a cut")
    delay_gain: Share = key(0.0125, "NSCC: the weight of a sample in the mean delay")
    adjust_every: _Rounds = key(8, "NSCC: packets between increases")
    quick_delay: Amount = key(4.0, "NSCC: the delay, in targets, that sets off quick adapt")
    quick_share: Fraction = key(0.125, "NSCC: which also needs less than this share of a window delivered")

    dcqcn: Literal["nic", "paper"] = key("nic", "DCQCN: whose constants to take")
    g: Share = key(1 / 256, "DCQCN: the gain of alpha")
    alpha_every: _Time = key(1e-6, "DCQCN: the time between updates of alpha")
    cut_every: _Time = key(4e-6, "DCQCN: the least time between cuts")
    raise_every: Annotated[_Time, Field(ge=1e-6)] = key(300e-6, "DCQCN: the time between increases")
    raise_bytes: _Size = key(0.0, "DCQCN: the bytes between increases; 0 for no such counter")
    fast_rounds: _Rounds = key(1, "DCQCN: increases that only return to the target")
    additive: Share = key(0.0002, "DCQCN: the additive step, as a share of the line rate")
    hyper: Share = key(0.002, "DCQCN: the hyper step, likewise")
    least_rate: Rate = key(125_000.0, "DCQCN: the lowest rate")
    clamp: bool = key(False, "DCQCN: every cut lowers the target")

    path_states: bool = key(False, "MRC: skip marked paths, and give up on those that lose packets")
    pooled: bool = key(False, "MRC: a NIC's ports draw on one backlog")
    skip: _Rounds = key(1, "MRC: the turns that a marked path misses")
    probe_every: _Time = key(50e-6, "MRC: the time between probes of bad paths")
    least_active: Share = key(0.25, "MRC: the share of paths that is never given up")

    @classmethod
    def of(cls, text: str, htsim: bool = False) -> Self:
        """From a preset with its changes, such as `roce:xoff=1MB`."""
        name, keys = split_spec(text)
        if name not in PRESETS:
            raise unknown("transport", name, PRESETS)
        defaults = dict(PRESETS[name])
        if keys.get("like", "htsim" if htsim else "") == "htsim":
            defaults |= {"like": "htsim"} | _HTSIM | _only(name.startswith("roce"), _HTSIM_ROCE)
            defaults |= _only(name == "roce-pfc" and "xoff" not in keys, _HTSIM_PFC)
        defaults |= _only(keys.get("dcqcn") == "paper", _PAPER_DCQCN)
        untrimmed = keys.get("flow_control", "none") != "none" or keys.get("recovery") == "go-back-n"
        defaults |= _only(untrimmed, {"trim": False})
        return cls.checked(defaults | keys | {"preset": name}, f"The transport {name}", f" Example: {cls.example}")

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.trim and (self.recovery != "selective" or self.lossless or not self.control_priority):
            raise ValueError("can trim only with selective recovery, control priority and no flow control")
        if self.reorder and self.recovery == "selective":
            raise ValueError("takes any order, so 'reorder' means nothing to it. Try roce:reorder=256KiB")
        return self

    def completed(self, policy: Policy) -> Policy:
        """The policy with its number of entropy values. Source routes are kept in a table, so they are fewer."""
        usual = min(self.entropies, _LISTED_PATHS) if policy.lb == "source" else self.entropies
        return policy.model_copy(update={"entropies": policy.entropies or usual})

    @property
    def lossless(self) -> bool:
        return self.flow_control != "none"

    @property
    def default_lb(self) -> str:
        return "dmodk" if self.preset == "ib" else "ecmp" if self.preset.startswith("roce") else "spray"


def _only(condition: bool, keys: dict[str, object]) -> dict[str, object]:
    return keys if condition else {}
