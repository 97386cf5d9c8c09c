"""One module for each section of the dashboard. All of them block, and run off the event loop."""
