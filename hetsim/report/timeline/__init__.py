"""A run against time: Gantt charts, the series below them, and their packed data."""
