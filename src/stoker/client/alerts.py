"""The app's alerts."""


class Alerts:
    """A base of `Stoker`."""
