format: 1
name: h100
source: "One H100 SXM on PCIe 5.0 x16, in a virtual machine of 16 cores. Measured by `hetsim calibrate`."
overheads_build: Python 3.12 (compiled engine)
cpus:
  - {name: host, kind: xeon-family6-model207, workers: 15, memory: 125.75 GiB, memory_bandwidth: 5.121 GB/s, flop_rate: {float32: 51.17 GFlop/s, float64: 24.81 GFlop/s}, source: "Measured with 15 workers busy. Rates are one worker's, in a matrix product and in scaling a vector."}
gpus:
  - {name: gpu0, kind: h100, memory: 79.125 GiB, staging_upload: 6.104 GB/s, staging_download: 16.61 GB/s, source: "NVIDIA H100 80GB HBM3. Memory and peak rates: from the driver's figures, without tensor cores. Staging: measured. Page size and fault cost: assumed."}
links:
  - {from: host, to: gpu0, bandwidth: 46.03 GB/s, latency: 4.026 us, reverse_bandwidth: 40.21 GB/s, reverse_latency: 2.727 us, total_bandwidth: 61.84 GB/s, source: "Measured, as was staging, in a later run on a machine of the same type."}
runtime:
  single_host_thread: true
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
