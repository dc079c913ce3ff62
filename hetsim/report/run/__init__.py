"""The report of a scenario's runs."""
