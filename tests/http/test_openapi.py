"""The API's description, and that the API keeps to it."""

import hypothesis
import pytest
import schemathesis
from schemathesis.specs.openapi import checks

from tests.http.support import Server, bearer, local

pytestmark = pytest.mark.stores("sqlite")


def test_each_task_has_a_schema_for_its_arguments(project):
    source = """
        import dataclasses, pydantic, socket

        class Line(pydantic.BaseModel):
            count: int

        class Order(pydantic.BaseModel):
            lines: list[Line]

        @dataclasses.dataclass
        class Job:
            name: str

        @app.task(name="bill")
        def bill(order: Order, job: Job, file: Path, odd: Job | dict, retries: int = 3, **labels: str):
            "Sends a bill."
    """
    schemas = local(project.write(source).app).get("/openapi.json").json()["components"]["schemas"]
    [bill] = schemas["Job"]["oneOf"]
    args = bill["properties"]["args"]
    assert (bill["description"], args["required"]) == ("Sends a bill.", ["order", "job", "file", "odd"])
    assert args["properties"]["order"]["properties"]["lines"]["items"] == {"$ref": "#/components/schemas/models.Line"}
    assert args["properties"]["job"] == {"$ref": "#/components/schemas/args.Job"}
    assert args["properties"]["file"] == args["additionalProperties"] == {"type": "string"}
    assert schemas["models.Line"]["required"] == ["count"] and schemas["args.Job"]["required"] == ["name"]


def test_schemathesis_finds_no_reply_outside_the_description(project, app):
    server = Server(project, "tasks").ready()
    app.enqueue(app.job("add", a=1))
    app.add_schedule("nightly", app.job("echo"), every=3600)
    schema = schemathesis.openapi.from_url(f"{server.url}/openapi.json", headers=bearer())
    schema.validate()
    wanted = [
        schemathesis.checks.not_a_server_error,
        checks.status_code_conformance,
        checks.content_type_conformance,
        checks.response_schema_conformance,
    ]
    statuses = set()
    for operation in (result.ok() for result in schema.get_all_operations()):

        @hypothesis.settings(
            max_examples=8 if operation.body else 3,
            derandomize=True,
            database=None,
            deadline=None,
            suppress_health_check=list(hypothesis.HealthCheck),
            phases=[hypothesis.Phase.generate],
        )
        @hypothesis.given(operation.as_strategy())
        def check(case):
            statuses.add(case.call_and_validate(headers=bearer(), checks=wanted).status_code)

        check()
    assert {200, 202, 404} <= statuses
