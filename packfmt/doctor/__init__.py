"""Measures a machine and a dataset, and explains what limits loading."""

from packfmt.doctor.diagnosis import diagnose
from packfmt.doctor.report import comparison_rows, report_text

__all__ = ["comparison_rows", "diagnose", "report_text"]
