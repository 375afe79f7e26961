from hypothesis import assume
from hypothesis import strategies as st

from fabricant import InputError, load_fabric
from fabricant.topologies import FAMILIES

SERVERS = [
    "",
    ",server=host",
    ",gpus_per_server=4",
    ",nics_per_server=4",
    ",nics_per_server=16",
    ",server=mi300x",
    ",server=gb200",
]
CLOS = ["", ",oversubscription=2", ",oversubscription=7:3", ",tiers=3", ",tiers=4"]
OWN_KEYS = {
    **dict.fromkeys(("fat-tree", "rail-optimized", "rail-only", "hpn"), CLOS),
    "multi-plane": [",planes=3", ",planes=4,tiers=3"],
    "zcube": ["", ",k=3", ",k=4", ",k=3,partial=true"],
    "bcube": ["", ",k=3"],
    "dcell": ["", ",k=2"],
    "bst": ["", ",k=3", ",k=4"],
}


@st.composite
def fabrics(draw, most_gpus=300, servers=SERVERS):
    """Any family, at any size and radix that it accepts."""
    family = draw(st.sampled_from(list(FAMILIES)))
    radix = 256 if family == "hpn-production" else draw(st.integers(8, 40))
    keys = draw(st.sampled_from(servers)) + draw(st.sampled_from(OWN_KEYS.get(family, [""])))
    try:
        return load_fabric(f"{family}:gpus={draw(st.integers(1, most_gpus))},radix={radix}{keys}")
    except InputError as error:
        assert "too many" in str(error)
        assume(False)
