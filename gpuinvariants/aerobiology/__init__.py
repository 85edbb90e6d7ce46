"""From counts to concentrations in the air."""
