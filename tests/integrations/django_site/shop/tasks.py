import logging

import django
from asgiref.sync import sync_to_async
from django.db import connection

from shop.models import Order
from stoker import Retry
from stoker.contrib.django import app

if django.VERSION >= (6,):
    from django.tasks import task
else:
    from django_tasks import task


class Declined(Exception):
    pass


@task
def pay(order_id):
    logging.getLogger("django.shop").info("paying")
    return Order.objects.filter(id=order_id).update(paid=True)


@task
async def count():
    return await Order.objects.acount()


@task(queue_name="odd", priority=3)
def echo(first, second=None, /, *rest, flag=False, **more):
    return first, second, rest, flag, more


@task(takes_context=True, retry=Retry(delays=[60]))
def decline(context, until):
    if context.attempt < until:
        raise Declined(f"attempt {context.attempt}\nKeyError: not this")
    return context.task_result.id, len(context.task_result.errors)


@app.task
def native(order_id: int) -> bool:
    return Order.objects.filter(id=order_id).exists()


def connect():
    was_open = connection.connection is not None
    Order.objects.count()
    return was_open


@task
def found_open():
    return connect()


@app.task
async def afound_open() -> bool:
    return await sync_to_async(connect)()
