name: rtx4090
source: One GeForce RTX 4090 in the host of h100. Its figures are published, and its times are carried from h100's.
cpus:
  - {name: host, kind: xeon-family6-model207, workers: 15, memory: 125.75 GiB, memory_bandwidth: 5.121 GB/s, flop_rate: {float32: 51.17 GFlop/s, float64: 24.81 GFlop/s}, source: assumed to be the host of h100}
gpus:
  - {name: gpu0, kind: rtx4090, staging_upload: 6.104 GB/s, staging_download: 16.61 GB/s, source: "Figures: published. Staging: assumed to be that of h100. Page size and fault cost: assumed."}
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
