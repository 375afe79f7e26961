"""A fabric as CSV: one full-duplex cable a row, `a,b,gbps`, with optional `latency_us`, `kind_a` and `kind_b`."""

from pathlib import Path

import numpy as np
import polars as pl

from fabricant.base.arrays import Bools, Ints, ints
from fabricant.base.errors import InputError
from fabricant.base.units import GBPS, parse_rate, parse_seconds
from fabricant.fabric.builder import FabricBuilder, components
from fabricant.fabric.catalogue import Catalogue
from fabricant.fabric.graph import Fabric, Link, Node
from fabricant.formats.table import Table, read_table
from fabricant.routing.distances import adjacency, waves

_UNSAID, _ENDPOINT, _RELAY, _SWITCH, _SCALE_UP = range(5)
_KINDS = {
    **dict.fromkeys(("gpu", "host", "endpoint"), _ENDPOINT),
    "relay": _RELAY,
    **dict.fromkeys(("switch", "leaf", "spine", "core", "tor"), _SWITCH),
    **dict.fromkeys(("scale-up", "scale_up", "scaleup", "nvswitch"), _SCALE_UP),
}


def read_fabric_csv(path: Path, catalogue: Catalogue) -> Fabric:
    table = read_table(path, ("a", "b", "gbps"), ("latency_us", "kind_a", "kind_b"), {"gb_s": "gbps"})
    names, ends = _nodes(table)
    rate = table.numbers("gbps", lambda cell: parse_rate(cell) / GBPS) * GBPS
    table.refuse(rate < 1e-6, "gbps", "and must be above zero. Leave out the row of a dead cable")
    latency_s = table.numbers("latency_us", lambda cell: parse_seconds(cell) * 1e6, default=0) * 1e-6
    kind = _kinds(table, len(names), ends)
    is_gpu = kind <= _RELAY
    if not is_gpu.any():
        raise InputError(
            f"{path} has no endpoints, as no node has just one cable. Mark them 'gpu' in kind_a and kind_b columns."
        )
    scale_up = (kind[ends] == _SCALE_UP).any(axis=1)
    table.refuse(scale_up & ~is_gpu[ends].any(axis=1), "b", "but a scale-up switch can only be cabled to GPUs")
    # Endpoints that are cabled to each other must pass traffic on, as in a torus.
    kind[ends[is_gpu[ends].all(axis=1)]] = _RELAY

    gpus, cables = np.flatnonzero(is_gpu), ends[~scale_up]
    cabled = np.bincount(cables.ravel(), np.repeat(rate[~scale_up], 2), len(names))
    with_nic, switches, domains = (
        gpus[cabled[gpus] > 0],
        np.flatnonzero(kind == _SWITCH),
        np.flatnonzero(kind == _SCALE_UP),
    )
    builder = FabricBuilder(np.unique(components(len(names), ends[scale_up])[gpus], return_inverse=True)[1])
    node = np.zeros(len(names), np.int64)
    node[gpus] = np.arange(len(gpus))
    nics = builder.add_nodes(Node.NIC, len(with_nic), relays=kind[with_nic] == _RELAY)
    node[switches] = builder.add_nodes(Node.SWITCH, len(switches), tier=_tiers(cables, is_gpu)[switches])
    node[domains] = builder.add_nodes(Node.SCALE_UP, len(domains))
    builder.add_links(
        Link.SCALE_UP, node[ends[scale_up, 0]], node[ends[scale_up, 1]], rate[scale_up], latency_s[scale_up]
    )
    builder.add_links(Link.HOST, node[with_nic], nics, cabled[with_nic], 0.0)
    node[with_nic] = nics
    builder.add_links(Link.CABLE, node[cables[:, 0]], node[cables[:, 1]], rate[~scale_up], latency_s[~scale_up])

    if "kind_a" not in table and "kind_b" not in table:
        builder.choices.append("Nodes with one cable are the endpoints, ranked by name, and the others are switches.")
    builder.choices.append("In the flow engine, links carry their full rate as payload, with no headers.")
    given = tuple(names.gather(np.concatenate([gpus, with_nic, switches, domains])))
    return builder.build(str(path), given_names=given, catalogue=catalogue)


def _nodes(table: Table) -> tuple[pl.Series, Ints]:
    """The names in natural order (h2 before h10), and each row's two ends among them."""
    a, b = table.names("a"), table.names("b")
    table.refuse((a == b).to_numpy(), "b", "the same as a. A cable must join two nodes")
    names = pl.concat([a, b]).unique().sort()
    padded = names.str.replace_all(r"\d+", "0" * 20 + "$0").str.replace_all(r"0*(\d{20})", "$1")
    names = pl.DataFrame({"name": names, "key": padded}).sort("key", maintain_order=True)["name"]
    lower = names.str.to_lowercase()
    if lower.is_duplicated().any():
        one, other = names.filter(lower == lower.filter(lower.is_duplicated())[0])[:2]
        raise InputError(
            f"{table.path} has both '{one}' and '{other}'. Spell one node one way, or tell two nodes apart."
        )
    return names, np.stack([ints(end.cast(pl.Enum(names)).to_physical()) for end in (a, b)], axis=1)


def _kinds(table: Table, nodes: int, ends: Ints) -> Ints:
    kind = np.full(nodes, _UNSAID)
    for column, node in zip(("kind_a", "kind_b"), ends.T, strict=True):
        if column in table:
            cells = table.rows[column].str.to_lowercase()
            said = ints(cells.replace_strict(_KINDS, default=_UNSAID))
            table.refuse(
                (said == _UNSAID) & cells.is_not_null().to_numpy(), column, "not gpu, relay, switch or scale-up"
            )
            kind[node[said > 0]] = np.where(kind[node] > 0, kind[node], said)[said > 0]
            table.refuse((said > 0) & (kind[node] != said), column, "but another row gives this node another kind")
    return np.where(kind > 0, kind, np.where(np.bincount(ends.ravel()) == 1, _ENDPOINT, _SWITCH))


def _tiers(cables: Ints, is_gpu: Bools) -> Ints:
    """Each node's hops from the nearest endpoint."""
    merged = np.where(is_gpu, len(is_gpu), np.arange(len(is_gpu)))[cables]
    tier = np.ones(len(is_gpu) + 1, np.int64)
    for _, hops, reached, _ in waves(
        adjacency(len(tier), merged.ravel(), merged[:, ::-1].ravel()), ints([len(is_gpu)])
    ):
        tier[reached] = hops
    return tier
