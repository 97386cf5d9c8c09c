"""The project's own tests, run by `manage.py test`."""

import pickle
from datetime import timedelta

from django.core.exceptions import ImproperlyConfigured
from django.core.management import CommandError, call_command
from django.db import transaction
from django.test import SimpleTestCase, TestCase, TransactionTestCase, override_settings
from django.utils import timezone

from shop import tasks
from shop.models import Order
from stoker import JobCancelled, chain
from stoker.contrib.django import StokerBackend, app, job, settings
from stoker.contrib.django.framework import TaskResultDoesNotExist, signals
from stoker.contrib.django.testing import Harness


class Transactions:
    def setUp(self):
        self.jobs = self.enterContext(Harness())

    def test_only_what_commits_is_enqueued(self):
        with transaction.atomic():
            order = Order.objects.create()
            result = tasks.pay.enqueue(order.id)
            native = tasks.native.enqueue(order.id)
            with transaction.atomic():
                tasks.count.enqueue()
                transaction.set_rollback(True)
            self.assertEqual(self.jobs.enqueued(), [])
            result.refresh()
            self.assertEqual(result.status, "READY")
        self.assertEqual([one.id for one in self.jobs.enqueued(tasks.pay)], [result.id])
        self.assertEqual(len(self.jobs.drain(raise_errors=True)), 2)
        result.refresh()
        self.assertEqual((result.return_value, native.result(0)), (1, True))

    def test_two_databases_must_both_commit(self):
        for undone in "default", "other", None:
            with transaction.atomic(), transaction.atomic("other"):
                tasks.count.enqueue()
                if undone:
                    transaction.set_rollback(True, undone)
            self.assertEqual(len(self.jobs.enqueued()), 0 if undone else 1)

    def test_a_key_is_matched_at_the_commit(self):
        first = app.enqueue(job(tasks.count).options(key="k"))
        with transaction.atomic():
            second = app.enqueue(job(tasks.count).options(key="k"))
        self.assertEqual(len(self.jobs.enqueued()), 1)
        self.assertEqual((second.id, second.created), (first.id, False))

    def test_a_flow_of_both_kinds_sees_the_tests_rows(self):
        order = Order.objects.create()
        flow = app.enqueue(chain(job(tasks.pay, order.id), tasks.native.job(order.id), job(tasks.count)))
        self.jobs.drain(raise_errors=True)
        self.assertEqual(flow.result(0), 1)

    async def test_async(self):
        order = await Order.objects.acreate()
        result, native = await tasks.count.aenqueue(), await tasks.native.aenqueue(order.id)
        await self.jobs.adrain(raise_errors=True)
        await result.arefresh()
        self.assertEqual((result.return_value, await native.aresult(0)), (1, True))


class InTestCase(Transactions, TestCase):
    databases = "__all__"


class InTransactionTestCase(Transactions, TransactionTestCase):
    databases = "__all__"


class Results(SimpleTestCase):
    def setUp(self):
        self.jobs = self.enterContext(Harness())

    def test_arguments_come_back_as_they_were_given(self):
        for args, kwargs in ([1], {}), ([1, 2, 3, [4]], {"flag": True, "x": {"y": None}}):
            result = tasks.echo.enqueue(*args, **kwargs)
            self.jobs.drain(raise_errors=True)
            found = tasks.echo.get_result(result.id)
            self.assertEqual((result.args, found.args, found.kwargs), (args, args, kwargs))
            self.assertEqual((found.task, found.status, found.attempts), (tasks.echo, "SUCCESSFUL", 1))
        self.assertEqual(found.return_value, [1, 2, [3, [4]], True, {"x": {"y": None}}])
        self.assertLessEqual(found.enqueued_at, found.finished_at)

    def test_bad_arguments_are_refused_at_once(self):
        for args in (), (timezone.now(),):
            with self.assertRaises(TypeError):
                tasks.echo.enqueue(*args)

    def test_using(self):
        later = tasks.echo.using(run_after=timezone.now() + timedelta(hours=1), queue_name="late", priority=-7)
        result = later.enqueue(1)
        self.assertEqual(later.get_result(result.id).task, later)
        self.assertEqual(self.jobs.drain(), [])
        self.assertEqual([(one.queue, one.priority) for one in self.jobs.drain(7200)], [("late", -7)])

    def test_retries_errors_and_signals(self):
        def note(signal, task_result, **_):
            if task_result.id == mended.id:
                heard.append((task_result.status, task_result.attempts))

        heard, mended, dead = [], tasks.decline.enqueue(2), tasks.decline.enqueue(9)
        signals.task_started.connect(note)
        signals.task_finished.connect(note)
        self.jobs.drain()
        mended.refresh()
        self.assertEqual((mended.status, mended.errors[0].exception_class), ("READY", tasks.Declined))
        self.jobs.drain(100)
        mended.refresh()
        dead.refresh()
        self.assertEqual(mended.return_value, [mended.id, 1])
        self.assertEqual((dead.status, len(dead.errors), dead.attempts), ("FAILED", 2, 2))
        self.assertEqual(heard, [("RUNNING", 1), ("FAILED", 1), ("RUNNING", 2), ("SUCCESSFUL", 2)])

    def test_a_cancel_is_a_failure(self):
        result = tasks.count.enqueue()
        app.cancel(result.id)
        result.refresh()
        self.assertEqual((result.status, result.errors[0].exception_class), ("FAILED", JobCancelled))

    def test_unknown_ids(self):
        for id in "nonsense", "0" * 24, tasks.native.enqueue(1).id:
            with self.assertRaises(TaskResultDoesNotExist):
                tasks.pay.get_result(id)

    def test_options(self):
        rules = app.task_rules["shop.tasks.decline"]
        self.assertEqual((rules.timeout, rules.delays), (90, (60,)))
        self.assertIs(pickle.loads(pickle.dumps(type(tasks.pay))), type(tasks.pay))
        with self.assertRaisesRegex(ImproperlyConfigured, "go in STOKER"):
            StokerBackend("default", {"OPTIONS": {"url": "redis://"}})
        with override_settings(STOKER={"uri": ""}), self.assertRaisesRegex(ImproperlyConfigured, "no key 'uri'"):
            settings.read()


class WithoutAHarness(TestCase):
    def test_the_real_store_is_out_of_reach(self):
        self.assertEqual(tasks.pay.get_result(tasks.pay.enqueue(1).id).status, "READY")
        self.assertIn("stoker-test-", app.location.url)
        with self.assertRaisesRegex(CommandError, "use a Harness"):
            call_command("stoker", "worker")
