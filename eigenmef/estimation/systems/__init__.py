"""The root for a typed system, or a model with ``t``, from its conditional moments."""
