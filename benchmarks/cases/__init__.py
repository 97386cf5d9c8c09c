"""Every case, in the order in which they run. Those that store a million jobs come last, to disturb no others."""

from collections import namedtuple

from benchmarks import STORES
from benchmarks.cases import crowded, draining, footprint, gateway, latency, pipelines, producing, side_by_side

Case = namedtuple("Case", "measure stores", defaults=[STORES])

CASES = {
    "import": Case(footprint.import_time, [None]),
    "peers": Case(side_by_side.peers),
    "peers-sweep": Case(side_by_side.sweep, ["redis"]),
    "idle": Case(footprint.idle),
    "enqueue": Case(producing.enqueue),
    "enqueue-file": Case(producing.from_file),
    "ingest": Case(gateway.ingest),
    "result": Case(latency.result),
    "handlers": Case(draining.handlers),
    "slots": Case(draining.slots),
    "payloads": Case(draining.payloads),
    "queues": Case(draining.queues),
    "workers": Case(draining.workers),
    "round-trip": Case(draining.round_trip, ["postgres", "redis"]),
    "failing": Case(draining.failing),
    "retention": Case(draining.retention),
    "long-transaction": Case(draining.long_transaction, ["postgres"]),
    "watch": Case(draining.watch),
    "dispatch": Case(latency.dispatch, ["postgres"]),
    "roles": Case(pipelines.roles),
    "group": Case(pipelines.fan_in),
    "chain": Case(pipelines.hops),
    "rate-limit": Case(pipelines.rate_limit),
    "per": Case(pipelines.per_value),
    "schedules": Case(pipelines.schedules),
    "webhooks": Case(gateway.deliveries),
    "slow-receiver": Case(gateway.slow_receiver),
    "sizing": Case(footprint.sizing),
    "parked": Case(crowded.parked),
    "tomorrow": Case(crowded.tomorrow),
    "backlog": Case(crowded.backlog),
    "views": Case(crowded.views),
    "memory": Case(crowded.memory),
}
