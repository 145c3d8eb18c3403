"""The bytes that a card's signature covers, as the official Python and JS SDKs compute them.

Both first read the card into A2A 1.0's model, so members unknown to 1.0 fall away, and then drop every empty value.
A member that has the wrong type for conversion is passed over. Only the digest of the whole card then covers it.
"""

from hashlib import sha256
from typing import Any

from ..base.encoding import b64url
from ..format.canonical import canonical
from .cards import Card, card_member, card_spelling

WHOLE_CARD = "card_sha256"  # in the protected header of our signatures

_ANY = "any JSON"
_IF_TRUE = "a flag that protobuf leaves out when false"


def _strings(*names: str) -> dict[str, Any]:
    return dict.fromkeys(names, _ANY)


_REQUIREMENT = {"schemes": {"*": _strings("list")}}
_FLOW = _strings("refreshUrl", "scopes")
_FLOWS = {
    "authorizationCode": _FLOW | _strings("authorizationUrl", "tokenUrl") | {"pkceRequired": _IF_TRUE},
    "clientCredentials": _FLOW | _strings("tokenUrl"),
    "implicit": _FLOW | _strings("authorizationUrl"),
    "password": _FLOW | _strings("tokenUrl"),
    "deviceCode": _FLOW | _strings("deviceAuthorizationUrl", "tokenUrl"),
}
_SCHEMES = {
    "apiKeySecurityScheme": _strings("description", "location", "name"),
    "httpAuthSecurityScheme": _strings("description", "scheme", "bearerFormat"),
    "oauth2SecurityScheme": _strings("description", "oauth2MetadataUrl") | {"flows": _FLOWS},
    "openIdConnectSecurityScheme": _strings("description", "openIdConnectUrl"),
    "mtlsSecurityScheme": _strings("description"),
}
_LEGACY_SCHEMES = dict(zip(("apiKey", "http", "oauth2", "openIdConnect", "mutualTLS"), _SCHEMES, strict=True))
_CARD = {
    **_strings("name", "description", "version", "documentationUrl", "iconUrl"),
    **_strings("defaultInputModes", "defaultOutputModes"),
    "supportedInterfaces": _strings("url", "protocolBinding", "tenant", "protocolVersion"),
    "provider": _strings("url", "organization"),
    "capabilities": {
        **_strings("streaming", "pushNotifications", "extendedAgentCard"),
        "extensions": _strings("uri", "description", "params") | {"required": _IF_TRUE},
    },
    "securitySchemes": {"*": _SCHEMES},
    "securityRequirements": _REQUIREMENT,
    "skills": {
        **_strings("id", "name", "description", "tags", "examples", "inputModes", "outputModes"),
        "securityRequirements": _REQUIREMENT,
    },
}


def card_payload(card: Card) -> bytes:
    """Members of 0.3 count where the card lacks their 1.0 successors, as the SDKs' clients convert them."""
    return canonical(_project(_upgrade(card), _CARD), rounding=True)


def literal_card_payload(card: Card) -> bytes:
    """For a verifier that converts nothing. On a 0.3 card this leaves the agent's URL unsigned."""
    return canonical(_project(card, _CARD), rounding=True)


def whole_card_digest(card: Card) -> str:
    """Covers what the payloads leave out."""
    return sha256(canonical(_without_signatures(card), rounding=True)).hexdigest()


def payload_covers(card: Card) -> bool:
    """Whether the card holds nothing but its payload, empty values, and what only repeats the payload."""
    held = _without_repeats(_without_signatures(card))
    return canonical(_project(held, _ANY), rounding=True) == card_payload(card)


def _without_repeats(card: Card) -> Card:
    """After signing, the Python SDK's server says parts of a card again in 0.3's words. JS's writes out a default."""
    card = _without_security(card)
    if (legacy := _legacy_interfaces(card)) and all(card.get(name) == value for name, value in legacy.items()):
        card = {name: value for name, value in card.items() if name not in legacy}
    if type(capabilities := card.get("capabilities")) is dict:
        if card.get("supportsAuthenticatedExtendedCard") is capabilities.get("extendedAgentCard") is True:
            del card["supportsAuthenticatedExtendedCard"]
        if type(extensions := capabilities.get("extensions")) is list:
            card["capabilities"] = capabilities | {"extensions": list(map(_without_default, extensions))}
    if type(skills := card.get("skills")) is list:
        card["skills"] = [_without_security(each) if type(each) is dict else each for each in skills]
    if type(schemes := card.get("securitySchemes")) is dict:
        card["securitySchemes"] = {name: _without_legacy_scheme(each) for name, each in schemes.items()}
    return card


def _legacy_interfaces(card: Card) -> dict[str, Any]:
    listed = _objects(card, "supportedInterfaces")
    old = [each for each in listed if (card_member(each, "protocolVersion", str) or "0.3").startswith("0.3")]
    if not old:
        return {}
    main, *others = [{"url": each.get("url"), "transport": each.get("protocolBinding")} for each in old]
    return {
        "url": main["url"],
        "preferredTransport": main["transport"],
        "protocolVersion": old[0].get("protocolVersion") or "0.3",
        "additionalInterfaces": others or None,
    }


def _without_default(extension: Any) -> Any:
    is_default = type(extension) is dict and extension.get("required") is False
    return extension | {"required": None} if is_default else extension


def _without_security(holder: dict[str, Any]) -> dict[str, Any]:
    said_again = _with_requirements({"security": holder.get("security")})["securityRequirements"]
    is_whole = len(said_again) == len(card_member(holder, "security", list)) > 0
    repeats = is_whole and _same(said_again, holder.get("securityRequirements"))
    return holder | {"security": None} if repeats else dict(holder)


def _without_legacy_scheme(scheme: Any) -> Any:
    if type(scheme) is not dict or (kind := _LEGACY_SCHEMES.get(card_member(scheme, "type", str))) is None:
        return scheme
    names = {name: "location" if name == "in" else name for name in scheme if name not in ("type", kind)}
    said_again = {new: scheme[name] for name, new in names.items()}
    repeats = kind in scheme and len(said_again) == len(names) and _same(said_again, scheme[kind])
    return {kind: scheme[kind]} if repeats else scheme


def _same(one: Any, other: Any) -> bool:
    return canonical(_project(one, _ANY), rounding=True) == canonical(_project(other, _ANY), rounding=True)


def _without_signatures(card: Card) -> Card:
    return {name: value for name, value in card.items() if name != "signatures"}


def _project(value: Any, shape: Any) -> Any:
    """Keeps what `shape` names and is not empty. None stands for nothing left."""
    if shape is _IF_TRUE:
        return value or None
    if isinstance(value, list):
        return [kept for item in value if (kept := _project(item, shape)) is not None] or None
    if not isinstance(value, dict):
        return None if value == "" else value
    if shape == _ANY or "*" in shape:
        members = {name: _project(item, shape if shape == _ANY else shape["*"]) for name, item in value.items()}
    else:
        members = {name: _project(value.get(card_spelling(value, name)), inner) for name, inner in shape.items()}
    return {name: item for name, item in members.items() if item is not None} or None


def _upgrade(card: Card) -> Card:
    card = _with_requirements(card)
    if card_member(card, "supportsAuthenticatedExtendedCard", bool):
        card["capabilities"] = {"extendedAgentCard": True} | card_member(card, "capabilities", dict)
    if card_spelling(card, "supportedInterfaces") not in card and card.get("url"):
        main = {"url": card["url"], "transport": card.get("preferredTransport", "JSONRPC")}
        version = card.get("protocolVersion", "0.3.0")
        card["supportedInterfaces"] = [
            {"url": each.get("url"), "protocolBinding": each.get("transport"), "protocolVersion": version}
            for each in (main, *_objects(card, "additionalInterfaces"))
        ]
    card["skills"] = [_with_requirements(skill) for skill in _objects(card, "skills")]
    schemes = card_member(card, "securitySchemes", dict)
    card[card_spelling(card, "securitySchemes")] = {name: _upgrade_scheme(scheme) for name, scheme in schemes.items()}
    return card


def _objects(holder: dict[str, Any], name: str) -> list[dict[str, Any]]:
    return [each for each in card_member(holder, name, list) if type(each) is dict]


def _with_requirements(holder: dict[str, Any]) -> dict[str, Any]:
    if card_spelling(holder, "securityRequirements") in holder:
        return dict(holder)
    requirements = [{name: {"list": scopes} for name, scopes in each.items()} for each in _objects(holder, "security")]
    return holder | {"securityRequirements": [{"schemes": schemes} for schemes in requirements]}


def _upgrade_scheme(scheme: Any) -> Any:
    if not isinstance(scheme, dict) or (kind := _LEGACY_SCHEMES.get(card_member(scheme, "type", str))) is None:
        return scheme
    flows = card_member(scheme, "flows", dict)
    only_flow = [(name, flows[name]) for name in _FLOWS if flows.get(name) is not None][:1]  # 1.0 allows one
    return {kind: scheme | {"location": scheme.get("in", scheme.get("location")), "flows": dict(only_flow)}}


def signing_input(protected: str, payload: bytes) -> bytes:
    return f"{protected}.{b64url(payload)}".encode()
