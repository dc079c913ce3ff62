"""Measuring a machine, and fitting the runtime's overheads to it."""
