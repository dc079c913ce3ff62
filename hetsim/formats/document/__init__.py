"""YAML and JSON as values that know their places, with validation and overrides."""
