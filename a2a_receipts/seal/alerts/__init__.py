"""Tells a person when a control fails or a caller has a concern."""
