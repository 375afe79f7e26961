"""The hardware catalogue: GPUs, servers, wire constants and priced parts, read from `data/catalogue.yaml`."""

from functools import cache
from importlib.resources import files
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field
from ruamel.yaml import YAML

from fabricant.base.errors import unknown
from fabricant.base.specs import Bytes, Count, Rate, Seconds, Share

PartKind = Literal["switch", "optic", "fibre", "copper", "nic"]


class _Entry(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class Gpu(_Entry):
    title: str
    flops_s: float
    memory_bytes: Bytes = Field(alias="memory")
    memory_bytes_s: Rate = Field(alias="memory_rate")
    matmul_efficiency: Share


class Server(_Entry):
    gpu: str | None = None
    gpus: Count
    nic_bytes_s: Rate = Field(alias="nic")
    scale_up_bytes_s: Rate | None = Field(None, alias="scale_up")


class Wire(_Entry):
    payload_bytes: Bytes = Field(alias="payload")
    header_bytes: Bytes = Field(alias="header")
    nic_cable_latency_s: Seconds = Field(alias="nic_cable_latency")
    switch_cable_latency_s: Seconds = Field(alias="switch_cable_latency")
    scale_up_latency_s: Seconds = Field(alias="scale_up_latency")
    scale_up_efficiency: Share


class Part(_Entry):
    kind: PartKind
    name: str
    rate_bytes_s: Rate = Field(alias="rate")
    usd: float
    watts: float
    basis: Literal["list", "fitted", "estimate"]
    source: str
    date: str


class Catalogue(_Entry):
    gpus: dict[str, Gpu]
    servers: dict[str, Server]
    wire: Wire
    parts: tuple[Part, ...]

    def gpu(self, name: str) -> Gpu:
        if name.lower() not in self.gpus:
            raise unknown("GPU", name, self.gpus)
        return self.gpus[name.lower()]

    def server(self, name: str) -> Server:
        if name.lower() not in self.servers:
            raise unknown("server", name, self.servers)
        return self.servers[name.lower()]


@cache
def catalogue() -> Catalogue:
    text = files(__package__).joinpath("data/catalogue.yaml").read_text(encoding="utf-8")
    return Catalogue.model_validate(YAML(typ="safe").load(text))
