"""From a profile to a program: its dependencies, the profiler's overhead, and rewrites."""
