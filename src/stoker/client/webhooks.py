"""The app's webhooks."""


class Webhooks:
    """A base of `Stoker`."""
