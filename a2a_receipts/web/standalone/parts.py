"""The normal form of parts. What two readers could take differently stops a reader here as MALFORMED."""

import re
from typing import Any

from .basics import Object, need
from .jsontext import Number
from .signatures import from_base64, to_base64

RPC_1, REST_1, RPC_03, REST_03 = DIALECTS = "1.0-jsonrpc", "1.0-rest", "0.3-jsonrpc", "0.3-rest"
READ_NAMES = """jsonrpc method params result error request tenant metadata kind id taskId contextId task tasks message
    msg statusUpdate artifactUpdate status state update artifact artifacts artifactId append messageId parts content
    text data raw url file mediaType filename bytes uri mimeType name fileWithBytes fileWithUri history role
    description"""
SOURCES = dict.fromkeys(("bytes", "fileWithBytes", "file_with_bytes"), "raw")
SOURCES |= dict.fromkeys(("uri", "fileWithUri", "file_with_uri"), "url")


def snake_case(name: str) -> str:
    return re.sub("[A-Z]", lambda capital: "_" + capital[0].lower(), name)


SPELLINGS = {each for name in READ_NAMES.split() for each in (name, snake_case(name))}
FOLDED = {name.casefold() for name in SPELLINGS}


def exact_case(holder: Object) -> Object:
    need(all(name in SPELLINGS or name.casefold() not in FOLDED for name in holder), "a name is in the wrong case")
    return holder


def camel_case(holder: Object, dialect: str) -> Object:
    in_snake_case = holder.keys() & {"task_id", "context_id", "artifact_id", "mime_type"}
    need(not (dialect == RPC_03 and in_snake_case), "a name is in snake case")
    return holder


def member(holder: Object, name: str, kind: type, other: str = "") -> Any:
    """Under either of its names. Null is absent, and absent is empty."""
    given = [holder[each] for each in {name, other or snake_case(name)} if each in holder]
    need(len(given) < 2, f"{name} is there in two spellings")
    value = given[0] if given and given[0] is not None else kind()
    need(type(value) is kind, f"{name} has the wrong type")
    return value


def objects(holder: Object, name: str) -> list[Object]:
    found: list[Object] = member(holder, name, list)
    need(all(type(each) is dict for each in found), f"{name} holds something other than objects")
    return found


def is_empty(value: Any) -> bool:
    return not (float(value.text) if isinstance(value, Number) else value)


def data_of(part: Object, dialect: str) -> Any:
    data = part["data"]
    if dialect == REST_03:
        need(type(data) is dict and data.keys() <= {"data"}, "a data part is not wrapped in data")
        data = member(data, "data", dict)
    if dialect in (RPC_1, REST_1) or not member(member(part, "metadata", dict), "data_part_compat", bool):
        return data
    is_value = type(data) is dict and data.keys() == {"value"} and type(data["value"]) is not dict
    need(is_value, "a marked data part is not a value")
    return data["value"]


def file_of(part: Object, content: str, dialect: str) -> Object:
    need((content == "file") == (dialect in (RPC_03, REST_03)), "a part is of another dialect")
    if content == "file":
        need(all(part.get(name) is None for name in ("mediaType", "media_type", "filename")), "a label is misplaced")
        file = camel_case(exact_case(member(part, "file", dict)), dialect)
        given = [name for name in SOURCES if file.get(name) is not None]
        need(len(given) == 1 and (given[0] in ("bytes", "uri")) == (dialect == RPC_03), "a file needs one source")
        content, texts = SOURCES[given[0]], [member(file, name, str) for name in (given[0], "mimeType", "name")]
    else:
        texts = [member(part, name, str) for name in (content, "mediaType", "filename")]
    source, media_type, filename = texts
    if content == "raw":
        raw, is_url_safe = from_base64(source), "-" in source or "_" in source
        need((raw or not source.rstrip("=")) and not (dialect == RPC_03 and is_url_safe), "a file is not in base64")
        source = to_base64(raw)
    labels = {"mediaType": media_type, "filename": filename}
    return {content: source} | {name: label for name, label in labels.items() if label}


def normal_part(part: Object, dialect: str) -> Object:
    contents = {name for name in ("text", "data", "file", "raw", "url") if part.get(name) is not None}
    if "data" in part and dialect in (RPC_1, REST_1):
        contents.add("data")
    need(len(contents) == 1 and not (dialect == REST_03 and part.get("data", {}) is None), "a part needs one content")
    content = contents.pop()
    kind = "file" if content in ("raw", "url") else content
    need(exact_case(part).get("kind") in (None, kind), "a part's kind is not that of its content")
    if kind == "file":
        return file_of(part, content, dialect)
    return {"text": member(part, "text", str)} if kind == "text" else {"data": data_of(part, dialect)}


def artifact_parts(artifact: Object, dialect: str) -> list[Object]:
    return [normal_part(part, dialect) for part in objects(camel_case(exact_case(artifact), dialect), "parts")]


def message_parts(message: Object, dialect: str) -> list[Object]:
    own, other = ("content", "parts") if dialect == REST_03 else ("parts", "content")
    need(is_empty(exact_case(message).get(other)), "a message has parts in another dialect's member")
    return [normal_part(part, dialect) for part in objects(message, own)]


def child(holder: Any, name: str) -> Any:
    return holder.get(name) if type(holder) is dict else None


def children(holder: Any, name: str) -> list[Any]:
    return found if type(found := child(holder, name)) is list else []
