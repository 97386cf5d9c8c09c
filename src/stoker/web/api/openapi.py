"""Describes the API in OpenAPI 3.1, with a schema for each task's arguments."""

import inspect
import re
from collections.abc import Sequence
from http import HTTPStatus
from importlib.metadata import version
from pathlib import PurePath
from typing import Any

from msgspec.json import schema, schema_components

from stoker.client.app import Stoker
from stoker.client.task import Task
from stoker.web.api import shapes
from stoker.web.api.routes import VARIABLE, Route
from stoker.web.api.wire import JSON, PROBLEM
from stoker.web.api.work import is_open

Schema = dict[str, Any]

COMPONENTS = "#/components/schemas/"
# The app's own classes get prefixes, since one of them may well be named Job.
CLASSES, MODELS = "args.", "models."

_IDEMPOTENCY_KEY = {
    "name": "Idempotency-Key",
    "in": "header",
    "description": "Makes a repeat of this request harmless, for 24 hours and for as long as its job is unfinished.",
    "schema": {"type": "string", "minLength": 1},
}


def describe(app: Stoker, routes: Sequence[Route], prefix: str) -> Schema:
    kinds = [shapes.ProblemDetails, *(kind for route in routes for kind in (route.body, route.gives) if kind)]
    references, schemas = schema_components(kinds, ref_template=COMPONENTS + "{name}")
    schemas |= _tasks(app) | _flows()
    reference = dict(zip(kinds, references, strict=True))
    paths: dict[str, Schema] = {}
    for route in routes:
        paths.setdefault(route.path, {})[route.method.lower()] = _operation(route, reference)
    return {
        "openapi": "3.1.0",
        "info": {"title": "Stoker", "version": version("stoker")},
        "servers": [{"url": prefix or "/"}],
        "security": [{"key": []}],
        "paths": paths,
        "components": {"schemas": schemas, "securitySchemes": {"key": {"type": "http", "scheme": "bearer"}}},
    }


def _operation(route: Route, reference: dict[Any, Schema]) -> Schema:
    parameters: list[Schema] = [
        {"name": name, "in": "path", "required": True, "schema": schema(shapes.Id if name == "id" else shapes.Name)}
        for name in VARIABLE.findall(route.path)
    ]
    if route.query:
        for name, field in _fields(route.query).items():
            # A query has no null; leaving the parameter out says the same.
            parameters.append({"name": name, "in": "query", "schema": field.get("anyOf", [field])[0]})
    content = {JSON.decode(): {"schema": reference[route.gives]}} if route.gives else {"text/plain": {}}
    responses: Schema = {"200": {"description": "OK", "content": content}}
    problems = [503] if route.access == "no key" else [401, 403, 429, 503]
    if parameters:
        problems += [404, 413, 422]
    if route.body:
        problems += [400, 408, 413, 422]
    if route.access == "enqueue":
        parameters.append(_IDEMPOTENCY_KEY)
        problems.append(409)
        responses["200"]["description"] = "The Idempotency-Key was seen before, and its work has ended"
        responses["202"] = {"description": "Stored", "content": content}
    for status in problems:
        problem = {PROBLEM.decode(): {"schema": reference[shapes.ProblemDetails]}}
        responses[str(status)] = {"description": HTTPStatus(status).phrase, "content": problem}
    operation: Schema = {
        "operationId": "_".join(word for word in re.findall(r"\w+", route.summary.lower()) if word not in ("a", "the")),
        "summary": route.summary,
        "parameters": parameters,
        "responses": dict(sorted(responses.items())),
    }
    if route.body:
        operation["requestBody"] = {"required": True, "content": {JSON.decode(): {"schema": reference[route.body]}}}
    if route.access == "no key":
        operation["security"] = []
    return operation


def _fields(shape: type) -> dict[str, Schema]:
    fields: dict[str, Schema] = schema_components([shape])[1][shape.__name__]["properties"]
    return fields


def _object(properties: Schema, required: list[str], others: Schema | bool = False) -> Schema:
    return {"type": "object", "properties": properties, "required": required, "additionalProperties": others}


def _flows() -> dict[str, Schema]:
    members = {"type": "array", "items": {"$ref": COMPONENTS + "Work"}}
    return {
        "Work": {"oneOf": [{"$ref": COMPONENTS + name} for name in ("Job", "Chain", "Group")]},
        "Chain": _object({"chain": members, "on_failure": {"enum": ["stop", "continue"]}}, ["chain"]),
        "Group": _object({"group": members}, ["group"]),
    }


def _tasks(app: Stoker) -> dict[str, Schema]:
    """The schema Job, which is one of the app's tasks with its arguments, and the classes that those name."""
    tasks = [task for name, task in sorted(app.tasks.items()) if name == task.name and is_open(task)]
    models: dict[str, Schema] = {}

    def custom(kind: type) -> Schema:
        if hasattr(kind, "model_json_schema"):
            made: Schema = kind.model_json_schema(ref_template=COMPONENTS + MODELS + "{model}")
            models.update({MODELS + name: model for name, model in made.pop("$defs", {}).items()})
            return made
        return {"type": "string"} if issubclass(kind, PurePath) else {}

    def describable(hint: Any) -> Any:
        """A hint that JSON can't express lets any value pass, here as in `codec.decoder`."""
        try:
            schema(hint, schema_hook=custom)
        except (TypeError, NameError):
            return Any
        return hint

    hints = [hint for task in tasks for hint in (*task.signature.hints.values(), task.signature.extra_hint)]
    described, classes = schema_components(
        map(describable, hints), schema_hook=custom, ref_template=COMPONENTS + CLASSES + "{name}"
    )
    each, options = iter(described), _fields(shapes.Options)
    jobs = [_job(task, {name: next(each) for name in task.signature.hints}, next(each), options) for task in tasks]
    job: Schema = {"oneOf": jobs} if jobs else {"not": {}}
    return {"Job": job, **models} | {CLASSES + n: c for n, c in classes.items()}


def _job(task: Task[..., Any, Any], parameters: Schema, extra: Schema, options: Schema) -> Schema:
    signature = task.signature
    required = [name for name in signature.names if name in signature.required]
    args = _object(parameters, required, False if signature.extra_hint is None else extra)
    fields = {"task": {"enum": [task.name, *task.rules.aliases]}, "args": args, **options}
    about = {"title": task.name, "description": inspect.getdoc(task.function) or ""}
    return about | _object(fields, ["task", "args"] if required else ["task"])
