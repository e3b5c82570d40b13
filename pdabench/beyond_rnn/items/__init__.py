"""Private. What tasks share whose examples are Python objects, called items."""
