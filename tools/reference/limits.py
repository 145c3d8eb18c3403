from dataclasses import fields

from a2a_receipts import Limits

from .fields import descriptions, item, shown

_INTRODUCTION = """\
# Limits

Set these with `Limits(...)`, or under `[limits]` in the proxy's [settings](settings.md), in bytes and seconds.
A reply past a limit goes out without a receipt. A request past one is refused if it could hide a receipt."""
_HEADING_BEFORE = {
    "body_bytes": "Traffic",
    "connect_seconds": "The proxy",
    "remembered_tasks": "Tasks",
    "ledger_queue": "Ledger and evidence",
    "document_bytes": "DID documents",
}
_FIXED = "\n## Fixed limits\n\n[Receipts](receipt-format.md) and [Seals](seal-format.md) have further fixed limits.\n"


def page() -> str:
    items = {name: item(name, shown(name, getattr(Limits, name)), text) for name, text in descriptions(Limits).items()}
    lines = [_INTRODUCTION]
    for field in fields(Limits):
        if heading := _HEADING_BEFORE.get(field.name):
            lines.append(f"\n## {heading}\n")
        lines.append(items.pop(field.name))
    return "\n".join([*lines, _FIXED, *items.values(), ""])
