"""hetsim's own files: scenarios, platforms, models, graphs and saved timelines."""
