"""The laws behind the default intervals and p-values."""
