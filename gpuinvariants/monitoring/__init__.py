"""The station service: its inbox, state, metrics and checkpoints."""
