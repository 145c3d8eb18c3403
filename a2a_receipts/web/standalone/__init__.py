"""Checks A2A receipts, saved tasks, messages and streams, evidence files and Seals, offline.

It needs only Python 3.11 and `cryptography`. Exit codes: 0 accepted, 1 INVALID, 2 wrong usage or no verdict,
3 the key or the algorithm could not be had, 4 VALID but refused.
A receipt shows what its issuer claimed; it is not a certification or an endorsement.
"""
