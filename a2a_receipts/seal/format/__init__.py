"""The bytes of a Seal and of the action that it approves.

No signed object passes for another. As we issue them, a Seal has `content_hash` and neither `schema` nor `content_id`,
and a receipt or checkpoint has the reverse. What is signed for a card or a revocation list never starts with `{`.
"""
