"""The bodies of the server's requests, parsed and checked."""

import json
from typing import Any, NamedTuple

import numpy as np
import orjson

from crossfield.pipeline.errors import UserError, suggestion

Row = dict[str, Any]

_DIGITS_ALIKE = bytes.maketrans(b"-123456789", b"0" * 10)
_LONG_NUMBER = b"0" * 20
_LONG_BODY = 16 << 10
_RECOMMEND_KEYS = ("user", "history", "top", "shared")


class NotJson(UserError):
    pass


class ToScore(NamedTuple):
    rows: list[Row]
    shared: Row  # the fields common to all rows; a row's own value wins


class ToRecommend(NamedTuple):
    user: Any
    history: list[Any] | None  # oldest first
    top: int
    shared: Row  # for the ranker


def read_to_score(body: bytes) -> ToScore:
    content = _parse(body)
    content = content if type(content) is dict else {"rows": content}
    rows = content.get("rows")
    if type(rows) is not list or set(map(type, rows)) != {dict}:
        raise UserError('rows must be a list of one or more objects: {"rows": [{"field": 1}]}.')
    return ToScore(rows, _shared(content))


def read_to_recommend(body: bytes) -> ToRecommend:
    content = _parse(body)
    content = content if type(content) is dict else {}
    for key in content.keys() - _RECOMMEND_KEYS:
        raise UserError(f"{key[:40]!r} is no part of a request. {suggestion(key, _RECOMMEND_KEYS)}")
    user, history, top = content.get("user"), content.get("history"), content.get("top", 10)
    if (user is None) == (history is None):
        raise UserError('Give either user or history: {"user": "u1"} or {"history": ["a", "b"]}.')
    if history is not None and not (type(history) is list and history):
        raise UserError("history must be a list of one or more items, oldest first.")
    if type(top) is not int:
        raise UserError("top must be a whole number.")
    return ToRecommend(user, history, top, _shared(content))


def _shared(content: Row) -> Row:
    if (shared := content.get("shared")) is not None and type(shared) is not dict:
        raise UserError('shared must be an object: {"shared": {"field": 1}}.')
    return shared or {}


def _parse(body: bytes) -> Any:
    """orjson would round an id of over 64 bits, and it refuses NaN."""
    if not _may_hold_long_number(body):
        try:
            return orjson.loads(body)
        except orjson.JSONDecodeError:
            pass
    try:
        return json.loads(body)
    except (ValueError, RecursionError) as error:
        raise NotJson(f"The body is not JSON: {error}.") from error


def _may_hold_long_number(body: bytes) -> bool:
    """A long body is first sifted four bytes at a time: such a number fills four words in a row."""
    if len(body) > _LONG_BODY:
        digits = np.frombuffer(body, np.uint8, len(body) // 4 * 4) - ord("-") <= ord("9") - ord("-")
        words = digits.view(np.uint32) == 0x01010101
        if not (words[:-3] & words[1:-2] & words[2:-1] & words[3:]).any():
            return False
    return _LONG_NUMBER in body.translate(_DIGITS_ALIKE)
