"""The stages joined into a one-way flow: fields, their plans, a `StackResult` for each, and their aggregation."""
