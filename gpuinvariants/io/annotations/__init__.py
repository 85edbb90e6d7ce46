"""Annotated fields, and the formats in which annotation tools store them."""
