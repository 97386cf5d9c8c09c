"""OpenTelemetry's context, from an enqueue to its handler."""

import asyncio
import json
import subprocess
import sys

import httpx
import pytest
from opentelemetry import baggage, context, trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from stoker import Retry, Snooze, chain, current_job, group
from stoker.contrib.opentelemetry import instrument
from stoker.policy.layout import Layout
from stoker.testing import Harness
from tests.support.programs import free_port
from tests.support.waiting import wait_until


@pytest.fixture
def traced():
    exporter, provider = InMemorySpanExporter(), TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    with Harness() as harness:
        instrument(harness.app, tracer_provider=provider)
        harness.provider, harness.spans = provider, exporter.get_finished_spans
        yield harness


@pytest.mark.parametrize("awaited", [False, True])
def test_spans_follow_the_conventions(traced, awaited):
    @traced.app.task(name="mail", queue="emails")
    async def mail():
        return baggage.get_baggage("tenant"), trace.get_current_span().name

    token = context.attach(baggage.set_baggage("tenant", "acme"))
    with traced.provider.get_tracer("web").start_as_current_span("request"):
        handle = asyncio.run(mail.aenqueue()) if awaited else mail.enqueue()
    context.detach(token)
    traced.drain()
    send, request, process = traced.spans()
    assert traced.app.get(handle.id).result == ["acme", "process emails"]
    assert (send.name, send.kind, send.parent) == ("send emails", trace.SpanKind.PRODUCER, request.context)
    assert process.kind == trace.SpanKind.CONSUMER
    assert process.parent.span_id == process.links[0].context.span_id == send.context.span_id
    assert dict(process.attributes) == {
        "messaging.system": "stoker",
        "messaging.operation.name": "process",
        "messaging.operation.type": "process",
        "messaging.destination.name": "emails",
        "messaging.message.id": handle.id,
        "stoker.task": "mail",
        "stoker.attempt": 1,
    }


def test_flows_then_and_nested_enqueues_stay_in_one_trace(traced):
    @traced.app.task
    def leaf(): ...

    @traced.app.task
    def branch():
        current_job().then(group(leaf.job(), leaf.job()))
        leaf.enqueue()

    traced.app.enqueue(chain(branch.job(), leaf.job()))
    assert len(traced.drain()) == 5
    assert traced.spans()[0].attributes["messaging.batch.message_count"] == 2
    assert (len(traced.spans()), len({span.context.trace_id for span in traced.spans()})) == (7, 1)


def test_a_job_whose_id_was_chosen_early_carries_the_context(traced):
    app = traced.app
    app.enqueue(Layout(app.catalog.task, app.store.now).submission(app.task(lambda: None).job()))
    traced.drain()
    send, process = traced.spans()
    assert process.context.trace_id == send.context.trace_id


def test_a_failure_is_an_error_and_a_snooze_is_not(traced):
    errors = [KeyError("k"), Snooze(0)]

    @traced.app.task(retry=Retry(delays=[]))
    def work():
        raise errors.pop()

    work.enqueue()
    assert traced.drain()[0].state == "dead"
    _, snoozed, failed = traced.spans()
    assert snoozed.status.is_ok and not failed.status.is_ok
    assert (failed.attributes["error.type"], failed.events[0].name) == ("KeyError", "exception")


def test_a_second_call_replaces_the_first_and_may_start_new_traces(traced):
    instrument(traced.app, tracer_provider=traced.provider, same_trace=False)
    traced.app.task(lambda: None).enqueue()
    traced.drain()
    send, process = traced.spans()
    assert (process.parent, process.links[0].context.trace_id) == (None, send.context.trace_id)


def test_it_costs_nothing_when_off():
    code = "import sys, stoker.worker.child.runner; print([name for name in sys.modules if 'opentel' in name])"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"


@pytest.mark.stores("sqlite")
def test_a_request_reaches_a_real_worker_whose_json_log_names_the_job(project):

    project.write("""
        from opentelemetry import trace
        from opentelemetry.sdk.trace import TracerProvider
        from stoker.contrib.opentelemetry import instrument

        instrument(app, tracer_provider=TracerProvider())

        @app.task
        def work():
            logging.getLogger("shop").info("working")
            return f"{trace.get_current_span().get_span_context().trace_id:032x}"
    """)
    port, key, trace_id = free_port(), "k" * 32, "4bf92f3577b34da6a3ce929d0e0e4736"
    project.start("serve", "tasks", "--port", port, env={"STOKER_API_KEY": key})
    headers = {"Authorization": f"Bearer {key}", "traceparent": f"00-{trace_id}-00f067aa0ba902b7-01"}

    def post():
        try:
            url = f"http://127.0.0.1:{port}/v1/jobs"
            return httpx.post(url, json={"task": "tasks.work"}, headers=headers, timeout=60, trust_env=False)
        except httpx.ConnectError:
            return None

    job_id = wait_until(post, 60).json()["id"]
    lines = [json.loads(line) for line in project.drain("--log-format", "json").log.splitlines()]
    assert project.app.get(job_id).result == trace_id
    (line,) = (line for line in lines if line["message"] == "working")
    assert (line["job_id"], line["task"], line["attempt"]) == (job_id, "tasks.work", 1)
