"""The bytes: JSON text, its canonical form, the receipt and its claims."""
