"""The report of a validation."""

from hetsim.report.validation.page import write_validation_page

__all__ = ["write_validation_page"]
