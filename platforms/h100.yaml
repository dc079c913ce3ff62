format: 1
name: h100
source: >-
  One H100 SXM on PCIe 5.0 x16, in a virtual machine of 16 cores. Its host and link are centred among
  the calibrations of several such machines.
overheads_build: Python 3.12 (compiled engine, revision 4)
cpus:
  - name: host
    kind: xeon-family6-model143
    workers: 15
    memory: 125.75 GiB
    memory_bandwidth: 15.8 GB/s
    flop_rate: {float32: 97.6 GFlop/s, float64: 53.2 GFlop/s}
    power: {idle: 60 W, busy: 180 W}
    source: >-
      Between a quiet and a busy Xeon host of model 207, with 15 workers busy. Rates are one
      worker's, in a matrix product and in scaling a vector. The power is assumed.
gpus:
  - name: gpu0
    kind: h100
    memory: 79.125 GiB
    staging_upload: 6.31 GB/s
    staging_download: 14.9 GB/s
    power: {idle: 128.8 W, busy: 640.4 W, measured_on: h100}
    source: >-
      NVIDIA H100 80GB HBM3. Peak rates: published. Memory and power: measured. Staging: the
      geometric mean of seven hosts. Page size and fault cost: assumed.
links:
  - from: host
    to: gpu0
    bandwidth: 46 GB/s
    latency: 4 us
    reverse_bandwidth: 44.6 GB/s
    reverse_latency: 2.75 us
    total_bandwidth: 74.4 GB/s
    total_share: 0.45
    source: Measured on seven or eight hosts. Each rate is their geometric mean.
runtime: hetsim
models: h100.models.json
