format: 1
extends: h100x4-pcie
source: Eight nodes like h100x4-pcie. Models are measured on one H100; the rest is assumed.
nodes: 8
network:
  bandwidth: 25 GB/s
  latency: 2 us
  source: The nominal rate of one 200 Gb/s port a node; the latency is assumed.
