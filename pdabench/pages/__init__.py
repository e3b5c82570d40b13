"""Presents findings as HTML, CSV, LaTeX and PDF. It decides nothing."""
