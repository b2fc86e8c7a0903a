"""The closed-form fit on many windows at once, by sums that they share."""
