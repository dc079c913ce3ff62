format: 1
name: h100
source: One H100 SXM on PCIe 5.0 x16, in a virtual machine of 16 cores. Measured by hetsim's calibration.
overheads_build: Python 3.12 (compiled engine, revision 2)
cpus:
  - name: host
    kind: xeon-family6-model143
    workers: 15
    memory: 125.75 GiB
    memory_bandwidth: 5.177 GB/s
    flop_rate: {float32: 32.42 GFlop/s, float64: 16.82 GFlop/s}
    power: {idle: 60 W, busy: 180 W}
    source: >-
      Measured with 15 workers busy. Rates are one worker's, in a matrix product and in scaling a
      vector. The power is assumed.
gpus:
  - name: gpu0
    kind: h100
    memory: 79.125 GiB
    staging_upload: 5.453 GB/s
    staging_download: 12.52 GB/s
    power: {idle: 128.8 W, busy: 640.4 W, measured_on: h100}
    source: >-
      NVIDIA H100 80GB HBM3. Peak rates: published. Memory, staging and power: measured. Page size
      and fault cost: assumed.
links:
  - from: host
    to: gpu0
    bandwidth: 42.32 GB/s
    latency: 4.104 us
    reverse_bandwidth: 41.61 GB/s
    reverse_latency: 2.759 us
    total_bandwidth: 54.01 GB/s
    total_share: 0.4153
    source: Measured.
runtime: hetsim
models: h100.models.json
