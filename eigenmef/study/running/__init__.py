"""The closed-form fit on many windows at once, at a cost free of their length."""
