"""Stands in for your app in the files beside it."""

from stoker import Stoker

app = Stoker()


@app.task
def greet(name: str) -> str:
    return f"Hello, {name}"
