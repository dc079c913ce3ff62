format: 1
name: h100x4-pcie
source: Four H100s, two behind each PCIe switch. Models are measured on one H100; the rest is assumed.
cpus:
  - name: host
    kind: xeon-family6-model207
    workers: 12
    memory: 125.75 GiB
    memory_bandwidth: 5.121 GB/s
    flop_rate: {float32: 51.17 GFlop/s, float64: 24.81 GFlop/s}
    power: {idle: 60 W, busy: 180 W}
    source: Assumed to be the 16 cores of h100, less one for each GPU's driver. The power is assumed.
gpus:
  - &h100
    name: gpu0
    kind: h100
    memory: 79.125 GiB
    staging_upload: 6.104 GB/s
    staging_download: 16.61 GB/s
    power: {idle: 128.8 W, busy: 640.4 W, measured_on: h100}
    source: Assumed to be like the GPU that was measured for h100.
  - {<<: *h100, name: gpu1}
  - {<<: *h100, name: gpu2}
  - {<<: *h100, name: gpu3}
switches: [switch0, switch1]
links:
  - &pcie
    from: switch0
    to: gpu0
    bandwidth: 46.03 GB/s
    latency: 4.026 us
    reverse_bandwidth: 40.21 GB/s
    reverse_latency: 2.727 us
    total_bandwidth: 61.84 GB/s
    source: Assumed to be like the host's link that was measured for h100.
  - {<<: *pcie, from: switch0, to: gpu1}
  - {<<: *pcie, from: switch1, to: gpu2}
  - {<<: *pcie, from: switch1, to: gpu3}
  - &uplink
    <<: *pcie
    from: host
    to: switch0
    latency: 0 s
    reverse_latency: 0 s
    source: Assumed to have the same rates, and to add no latency.
  - {<<: *uplink, to: switch1}
# The overheads that were fitted for h100, assumed to fall on a thread for each worker.
runtime:
  model_launch_costs: true
  fetches_in_flight: 4
  prefetches_in_flight: 2
  submit_overhead: 1 us
  push_overhead: 1.65 us
  operand_overhead: 235 ns
  retire_overhead: 5.34 us
  poll_overhead: 38.7 ns
  placement_overhead: 1.29 us
  candidate_overhead: 132 ns
  launch_overhead: 9.21 us
  copy_overhead: 12.4 us
  buffer_overhead: 17.8 us
  eviction_overhead: 1.2 us
  scan_overhead: 23.2 ns
  gpu_latency: 155 ns
  upload_latency: 9.22 us
  copy_latency: 155 ns
  pageable_latency: 3.79 us
  cpu_launch_overhead: 876 ns
  handover_overhead: 77.7 us
  cpu_latency: 1.17 us
models: h100.models.json
