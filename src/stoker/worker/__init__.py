"""A supervisor that runs no user code, over children that run all of it."""
