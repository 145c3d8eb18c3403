"""Evidence files: a message and its replies, kept so that they can be checked again.

See docs/reference/evidence-format.md.
"""
