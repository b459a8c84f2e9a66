"""The OpenAPI document, with the served model's own fields."""

from typing import Any

Json = dict[str, Any]

_ID = {"type": ["string", "number"]}
_CELL = {"type": ["string", "number", "boolean", "null"]}
_LIST = {"type": ["array", "string", "null"], "items": _CELL}
_REFUSALS = {
    "400": "The body is not JSON",
    "408": "The request came too slowly",
    "413": "The body is too large",
    "422": "A field is absent or unreadable",
    "503": "Too many requests are waiting",
}


def openapi(description: Json) -> Json:
    """From what `GET /model` answers."""
    row, scores = _row(description), _array({"type": "number"})
    if len(targets := description["targets"]) > 1:
        scores = _object(dict.fromkeys(targets, scores), *targets)
    to_score = _object({"rows": _array(row) | {"minItems": 1}, "shared": row}, "rows")
    paths = {
        "/predict": _post(
            "Score rows", to_score, description["example"], _object({"scores": scores}, "scores")
        ),
        "/health": _get("Whether a model is being served"),
        "/model": _get("The model's name, version and fields, and an example request"),
        "/metrics": _get("Prometheus metrics", "text/plain", "string"),
        "/openapi.json": _get("This document"),
    }
    if description["recommends"]:
        top = {"type": "integer", "minimum": 1, "default": 10}
        asked: Json = {"user": _ID, "history": _array(_ID) | {"minItems": 1}, "top": top}
        if "ranker" in description:
            asked["shared"] = _row(description["ranker"])
        either = {"oneOf": [{"required": ["user"]}, {"required": ["history"]}]}
        found = {
            "items": _array({"type": "string"}),
            "scores": _array({"type": ["number", "null"]}),
        }
        paths["/recommend"] = _post(
            "The best unseen items",
            _object(asked) | either,
            {"user": "a", "top": 10},
            _object(found, *found),
        )
    info = {"title": f"Crossfield: {description['name']}", "version": description["version"]}
    return {"openapi": "3.1.0", "info": info, "paths": paths}


def _row(description: Json) -> Json:
    cells = {}
    for field in description["fields"]:
        kind = _LIST if field["role"] in ("multi_hot", "sequence", "vector") else _CELL
        need = "Needed in each row or in shared" if field["required"] else "Optional"
        cells[field["name"]] = kind | {"description": f"{field['role']}. {need}."}
    return _object(cells)


def _post(summary: str, request: Json, example: Json, answer: Json) -> Json:
    error = _object({"error": {"type": "string"}}, "error")
    responses = {"200": _response(summary, answer)}
    responses |= {status: _response(cause, error) for status, cause in _REFUSALS.items()}
    content = {"application/json": {"schema": request, "example": example}}
    body = {"required": True, "content": content}
    return {"post": {"summary": summary, "requestBody": body, "responses": responses}}


def _get(summary: str, media: str = "application/json", kind: str = "object") -> Json:
    responses = {"200": _response(summary, {"type": kind}, media)}
    return {"get": {"summary": summary, "responses": responses}}


def _response(meaning: str, schema: Json, media: str = "application/json") -> Json:
    return {"description": meaning, "content": {media: {"schema": schema}}}


def _object(properties: Json, *required: str) -> Json:
    return {"type": "object", "properties": properties, "required": list(required)}


def _array(items: Json) -> Json:
    return {"type": "array", "items": items}
