"""Figures, findings and the HTML page."""
