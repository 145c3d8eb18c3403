"""The outbound proxy: checked replies for a caller in any language.

Its caller cannot check anything. So a request goes out only if it is a call to a named agent whose reply the client
will check, and of that reply only what the client lets through comes back.
"""
