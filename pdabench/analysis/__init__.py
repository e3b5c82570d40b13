"""Turns finished runs into findings: which setting wins, what has converged, who is ahead.

Nothing here imports torch, writes a file or makes a sentence for a page.
"""
