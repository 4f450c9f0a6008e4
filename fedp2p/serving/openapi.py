"""The OpenAPI description of `fedp2p serve`. Its schemas come from the types that the routes use."""

from typing import Any

import msgspec

from fedp2p import __version__
from fedp2p.answers import Answer, Repertoire
from fedp2p.status import limits
from fedp2p.status.predictions import IGNORED_HEADER, Request


class Refusal(msgspec.Struct, frozen=True):
    """Why a request was not answered."""

    error: str


class Health(msgspec.Struct, frozen=True):
    """The server is up. It listens only once it has a model."""

    state: str


GATE = {
    "401": "The token is missing or wrong.",
    "403": "The host name is not allowed, or the caller is a page from another site.",
    "429": "Too many requests already wait for the model.",
}
REFUSALS = {
    "400": "The body is not JSON of this shape.",
    "408": f"The body took over {limits.MAX_BODY_SECONDS:g} seconds to arrive.",
    "413": (
        f"The body is over {limits.MAX_BODY_BYTES:,} bytes or {limits.MAX_TEXTS:,} texts, "
        f"or asks for over {limits.MAX_CANDIDATES:,} top labels in all."
    ),
}


def description(*, with_token: bool) -> dict[str, Any]:
    (request, answers, repertoire, health, refusal), schemas = msgspec.json.schema_components(
        [Request, list[Answer], Repertoire, Health, Refusal],
        ref_template="#/components/schemas/{name}",
    )
    gate, refusals = (
        {code: _body(reason, refusal) for code, reason in reasons.items()} for reasons in (GATE, REFUSALS)
    )
    ignored = {"description": "The request's unknown fields, percent-encoded.", "schema": {"type": "string"}}
    answered = _body("One answer for each text, in order.", answers) | {"headers": {IGNORED_HEADER: ignored}}
    predict = {
        "operationId": "predict",
        "summary": "Classify texts",
        "requestBody": _body("The texts, and what is wanted of each answer.", request) | {"required": True},
        "responses": {"200": answered, **gate, **refusals},
    }
    labels = {
        "operationId": "labels",
        "summary": "Name the served version and its labels",
        "responses": {"200": _body("All that the model can answer.", repertoire), **gate},
    }
    exposition = {"description": "In Prometheus' text format.", "content": {"text/plain": {}}}
    metrics = {
        "operationId": "metrics",
        "summary": "Count requests and answers, and tell whether the texts have drifted",
        "responses": {"200": exposition, "401": gate["401"], "403": gate["403"]},
    }
    healthz = {
        "operationId": "health",
        "summary": "Check that the server is up",
        "security": [],
        "responses": {"200": _body("It is.", health)},
    }
    return {
        "openapi": "3.1.0",
        "info": {"title": "fedp2p serve", "version": __version__},
        "paths": {
            "/predict": {"post": predict},
            "/labels": {"get": labels},
            "/metrics": {"get": metrics},
            "/healthz": {"get": healthz},
        },
        "components": {
            "schemas": schemas,
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
        "security": [{"token": []}] if with_token else [],
    }


def _body(meaning: str, schema: dict[str, Any]) -> dict[str, Any]:
    return {"description": meaning, "content": {"application/json": {"schema": schema}}}
