"""All that runs beside user code."""
