"""Corrections of a recording (thesis chapter 2)."""
