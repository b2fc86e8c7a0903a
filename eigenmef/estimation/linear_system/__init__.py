"""The root for `MultivariateOU`: a vector autoregression, then scoring from it."""
