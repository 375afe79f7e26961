# Prices are for single units, not volume. `basis` says how well each is known:
#   list      a web list price, or the middle of a range of them
#   fitted    solved from the network costs that a paper publishes
#   estimate  commonly quoted or scaled from a neighbour; replace it with a quote

gpus:
  # flops_s is the dense 16-bit peak. matmul_efficiency is the share of it that large matrix products reach;
  # docs/accuracy.md gives the runs that it was fitted on.
  h100: {title: H100 SXM 80 GB, flops_s: 989.0e+12, memory: 80GiB, memory_rate: 3350GB/s, matmul_efficiency: 0.66}
  a100: {title: A100 SXM 80 GB, flops_s: 312.0e+12, memory: 80GiB, memory_rate: 2039GB/s, matmul_efficiency: 0.70}

servers:
  # scale_up is one GPU's rate in one direction.
  h100: {gpu: h100, gpus: 8, nic: 400G, scale_up: 450GB/s}
  a100: {gpu: a100, gpus: 8, nic: 200G, scale_up: 300GB/s}
  host: {gpus: 1, nic: 400G}

wire:
  # RoCEv2: Ethernet header, check sequence, preamble and gap (38 bytes), IPv4 (20), UDP (8), transport header and CRC (16).
  payload: 4096
  header: 82
  # DeepSeek-V3 (ISCA 2025) measures 3.6 us within a RoCE leaf, 5.6 us across leaves and 3.33 us over NVLink.
  # Each link carries its share of the devices at its ends.
  nic_cable_latency: 1.8us
  switch_cable_latency: 1us
  scale_up_latency: 1.665us
  # DeepEP measures 160 GB/s on the H800's 200 GB/s NVLink.
  scale_up_efficiency: 0.8

parts:
  # A switch's rate is the sum of its ports. An optic is one end of a link.
  - {kind: switch, rate: 12.8T, name: 12.8T switch, usd: 15600, watts: 400, basis: fitted, date: "2024",
     source: "ZCube paper's network costs (SIGCOMM 2025); power is an estimate"}
  - {kind: switch, rate: 25.6T, name: 25.6T switch, usd: 25000, watts: 747, basis: estimate, date: "2026",
     source: "Low end of quoted NVIDIA QM9700 prices, and its typical power"}
  - {kind: switch, rate: 51.2T, name: 51.2T switch, usd: 36300, watts: 913, basis: fitted, date: "2024",
     source: "ZCube paper's network costs; FS listed its N9600-64OD at EUR 33,894 in 2026. Typical Tomahawk 5 power"}
  - {kind: optic, rate: 100G, name: 100G optic, usd: 190, watts: 3.5, basis: estimate, date: "2026",
     source: "Scaled from the 200G and 400G optics"}
  - {kind: optic, rate: 200G, name: 200G optic, usd: 350, watts: 5, basis: estimate, date: "2026",
     source: "Middle of the commonly quoted $200-500"}
  - {kind: optic, rate: 400G, name: 400G DR4 optic, usd: 649, watts: 9, basis: list, date: "2026",
     source: "FS.com and resellers, $549-749; power from NVIDIA LinkX"}
  - {kind: optic, rate: 800G, name: 800G DR8 optic, usd: 1119, watts: 17, basis: list, date: "2026",
     source: "FS.com, 100 m reach; power from NVIDIA LinkX"}
  - {kind: fibre, rate: 800G, name: Fibre jumper, usd: 100, watts: 0, basis: estimate, date: "2026",
     source: "Middle of the commonly quoted $50-150"}
  - {kind: copper, rate: 200G, name: 200G copper cable, usd: 81, watts: 0.1, basis: list, date: "2026",
     source: "FS.com, a quarter of a $324 800G to 4 x 200G cable, 2 m"}
  - {kind: copper, rate: 400G, name: 400G copper cable, usd: 209, watts: 0.1, basis: list, date: "2026",
     source: "FS.com, 3 m"}
  - {kind: copper, rate: 800G, name: 800G copper cable, usd: 299, watts: 0.1, basis: list, date: "2026",
     source: "FS.com, 2 x 400G, 2 m"}
  - {kind: nic, rate: 200G, name: 200G NIC, usd: 1200, watts: 20, basis: estimate, date: "2026",
     source: "Scaled from the 400G NIC"}
  - {kind: nic, rate: 400G, name: 400G NIC, usd: 1750, watts: 24.9, basis: estimate, date: "2026",
     source: "Middle of the $1,500-2,000 quoted for ConnectX-7; NVIDIA's power figure"}
  - {kind: nic, rate: 800G, name: 800G NIC, usd: 2600, watts: 45, basis: estimate, date: "2026",
     source: "Scaled from the 400G NIC"}
