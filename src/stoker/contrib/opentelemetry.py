"""Traces each job from its enqueue to its handler, by OpenTelemetry's conventions for messaging."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.metadata import version
from typing import Any

from stoker.client.app import Stoker
from stoker.client.context import JobContext
from stoker.client.producer import Item
from stoker.model.errors import MissingExtra
from stoker.model.options import Snooze
from stoker.model.specs import FlowSpec, JobSpec
from stoker.policy.layout import Submission

try:
    from opentelemetry import context, propagate, trace
except ModuleNotFoundError as error:
    raise MissingExtra("tracing", "otel") from error


def instrument(app: Stoker, *, tracer_provider: trace.TracerProvider | None = None, same_trace: bool = True) -> None:
    """Call it where the app is defined, so that producers and workers both do.

    A job's span always links to its enqueue's. With `same_trace`, it is that span's child too.
    """
    tracer = trace.get_tracer("stoker", version("stoker"), tracer_provider)
    if earlier := getattr(app.around_enqueue, "__self__", None):
        app.middlewares.remove(earlier.process)
    tracing = _Tracing(tracer, same_trace)
    app.around_enqueue = tracing.send
    app.middlewares.insert(0, tracing.process)  # outermost, so that other middleware runs inside the span


class _Tracing:
    def __init__(self, tracer: trace.Tracer, same_trace: bool) -> None:
        self._tracer, self._same_trace = tracer, same_trace

    @contextmanager
    def send(self, items: Sequence[Item]) -> Iterator[dict[str, str]]:
        jobs = list(_jobs_in(items))
        attributes: dict[str, Any] = {}
        if len(jobs) != 1:
            attributes["messaging.batch.message_count"] = len(jobs)
        if task := _only({job.task for job in jobs}):
            attributes["stoker.task"] = task
        queue = _only({job.queue or (job.rules.queue if job.rules else "") for job in jobs})
        with self._span("send", queue, trace.SpanKind.PRODUCER, attributes):
            carrier: dict[str, str] = {}
            propagate.inject(carrier)
            yield carrier

    @contextmanager
    def process(self, job: JobContext) -> Iterator[None]:
        sent = propagate.extract(job.meta, context.Context())
        sender = trace.get_current_span(sent).get_span_context()
        links = [trace.Link(sender)] if sender.is_valid else []
        attributes: dict[str, Any] = {
            "messaging.message.id": job.id,
            "stoker.task": job.task,
            "stoker.attempt": job.attempt,
        }
        if job.flow_id:
            attributes["messaging.message.conversation_id"] = job.flow_id
        token = context.attach(sent if self._same_trace else trace.set_span_in_context(trace.INVALID_SPAN, sent))
        try:
            with self._span("process", job.queue, trace.SpanKind.CONSUMER, attributes, links):
                yield
        finally:
            context.detach(token)

    @contextmanager
    def _span(
        self,
        operation: str,
        queue: str,
        kind: trace.SpanKind,
        attributes: dict[str, Any],
        links: Sequence[trace.Link] = (),
    ) -> Iterator[None]:
        attributes |= {
            "messaging.system": "stoker",
            "messaging.operation.name": operation,
            "messaging.operation.type": operation,
        }
        if queue:
            attributes["messaging.destination.name"] = queue
        with self._tracer.start_as_current_span(
            f"{operation} {queue}".rstrip(),
            kind=kind,
            attributes=attributes,
            links=links,
            record_exception=False,
            set_status_on_exception=False,
        ) as span:
            try:
                yield
            except Snooze:
                span.set_attribute("stoker.snoozed", True)
                raise
            except BaseException as error:  # a timeout arrives as `Stopped`, which the SDK would let pass
                path = f"{type(error).__module__}.{type(error).__qualname__}"
                span.set_attribute("error.type", path.removeprefix("builtins."))
                span.set_status(trace.StatusCode.ERROR, type(error).__name__)
                span.record_exception(error)
                raise


def _jobs_in(items: Sequence[Item]) -> Iterator[JobSpec[Any]]:
    for item in items:
        work = item.work if isinstance(item, Submission) else item
        if isinstance(work, FlowSpec):
            yield from _jobs_in(work.members)
        else:
            yield work


def _only(values: set[str]) -> str:
    return values.pop() if len(values) == 1 else ""
