"""Replicas, GPU memory, copies and prefetch. The rest of the runtime uses only `manager`."""
