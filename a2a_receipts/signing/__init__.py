"""Who signs, and the life of their keys."""
