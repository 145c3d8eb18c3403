"""Receipts as a tree, joined by their a2a.upstream claims. Pure, and linear in the number of receipts and claims.

A link holds only if the cited receipt is present, accepted, and from the issuer that the claim names. A content_id
does not cover the signature, so anyone can make a copy that shares it. Hence only an accepted receipt can satisfy a
link, only an accepted receipt's claims are followed, and every other receipt is shown by itself.
"""

from collections.abc import Iterator, Sequence
from enum import StrEnum
from typing import NamedTuple

from ..format.claims import UPSTREAM, claims_of
from ..format.receipt import Receipt
from ..format.results import UNVERIFIABLE_KEY
from .verdict import Verdict

Cited = tuple[str, str]  # an issuer and a content_id


class LinkState(StrEnum):
    HOLDS = "HOLDS"
    MISSING = "MISSING"
    WRONG_ISSUER = "WRONG_ISSUER"
    NOT_ACCEPTED = "NOT_ACCEPTED"
    UNVERIFIABLE = "UNVERIFIABLE"  # nothing speaks against the cited receipt, but its key could not be had


class Link(NamedTuple):
    issuer: str
    content_id: str
    state: LinkState
    target: int | None  # the cited receipt's place among the verdicts, only if the link holds


class Row(NamedTuple):
    depth: int
    shows: int | Link  # a receipt's place among the verdicts, or a link that does not hold
    repeated: bool = False  # the receipt stands in an earlier row, with what it cites


class Chain:
    def __init__(self, verdicts: Sequence[Verdict]) -> None:
        self._verdicts = verdicts
        self._accepted: dict[str, int] = {}
        self._refused: set[str] = set()
        self._unverifiable: set[tuple[str, str]] = set()
        for place, verdict in enumerate(verdicts):
            if (receipt := verdict.receipt) is None:
                continue
            if verdict.accepted:
                self._accepted.setdefault(receipt["content_id"], place)
            elif verdict.result == UNVERIFIABLE_KEY and not verdict.refusals:
                self._unverifiable.add((receipt["issuer"], receipt["content_id"]))
            else:
                self._refused.add(receipt["content_id"])
        self.links = [
            [self._link(*cited) for cited in cited_by(each.receipt)] if each and each.receipt else []
            for each in verdicts
        ]

    @property
    def broken(self) -> list[Link]:
        """The links that do not hold. Those of a receipt that was given twice count once."""
        return [link for place in self._accepted.values() for link in self.links[place] if link.target is None]

    def rows(self) -> Iterator[Row]:
        """Depth first. A shared subtree is spelled out once; a receipt that was accepted twice is one receipt."""
        cited = {link.target for links in self.links for link in links}
        tops = set(self._accepted.values()) - cited
        # A cycle would need a receipt that holds its own hash, so every accepted receipt lies under one of these.
        ahead = [Row(0, place) for place, verdict in enumerate(self._verdicts) if place in tops or not verdict][::-1]
        shown: set[int] = set()
        while ahead:
            row = ahead.pop()
            if isinstance(row.shows, Link):
                yield row
            elif row.shows in shown:
                yield row._replace(repeated=True)
            else:
                yield row
                shown.add(row.shows)
                for link in reversed(self.links[row.shows]):
                    ahead.append(Row(row.depth + 1, link if link.target is None else link.target))

    def _link(self, issuer: str, content_id: str) -> Link:
        if (place := self._accepted.get(content_id)) is not None:
            if self._verdicts[place].issuer == issuer:
                return Link(issuer, content_id, LinkState.HOLDS, place)
            state = LinkState.WRONG_ISSUER
        elif (issuer, content_id) in self._unverifiable:
            state = LinkState.UNVERIFIABLE
        else:
            state = LinkState.NOT_ACCEPTED if content_id in self._refused else LinkState.MISSING
        return Link(issuer, content_id, state, None)


def cited_by(receipt: Receipt) -> list[Cited]:
    claims = claims_of(receipt, UPSTREAM)
    return list(dict.fromkeys((_text(each.get("detail")), _text(each.get("evidence_sha256"))) for each in claims))


def _text(value: object) -> str:
    return value if isinstance(value, str) else ""
