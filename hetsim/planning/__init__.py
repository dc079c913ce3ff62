"""Turns a scenario into a plan: durations, dependencies and data regions."""
