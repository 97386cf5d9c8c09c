"""Run by `manage.py shell`, against the real store. It prints the ids of the jobs that must exist."""

import json

from django.core.management import call_command
from django.db import connection, transaction
from shop import tasks
from shop.models import Order

from stoker.contrib.django import app

call_command("migrate", run_syncdb=True, verbosity=0)
with transaction.atomic():
    tasks.pay.enqueue(Order.objects.create().id)
    tasks.native.enqueue(1)
    transaction.set_rollback(True)
assert app.counts() == {}

with transaction.atomic():
    order = Order.objects.create()
    kept = [tasks.pay.enqueue(order.id), tasks.native.enqueue(order.id), tasks.count.enqueue()]
    with transaction.atomic():
        tasks.count.enqueue()
        transaction.set_rollback(True)
    assert app.counts() == {}
    assert tasks.pay.get_result(kept[0].id).status == "READY"
    # Runs just after the commit, before any callback that an enqueue could have waited in.
    connection.run_on_commit.insert(0, (set(), lambda: at_commit.extend(app.jobs()), False))
    at_commit = []

kept += [task.enqueue() for task in (tasks.found_open, tasks.afound_open) for _ in range(2)]
print(json.dumps({"ids": [one.id for one in kept], "joined": len(at_commit) == 3}))
