"""Refining approximate borders to the particles' outer walls, and measuring them."""
