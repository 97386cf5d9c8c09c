"""The app that `serve` and `worker` run when they are given none: its only task delivers webhooks."""

from stoker.client.app import Stoker

app = Stoker()
