"""Diffusion models: the catalogue, and `Diffusion` for your own."""

from eigenmef.models.base import Model
from eigenmef.models.custom import Diffusion
from eigenmef.models.linear import (
    CEV,
    CIR,
    CKLS,
    BrennanSchwartz,
    BrownianMotion,
    FisherSnedecor,
    GeometricBrownianMotion,
    Jacobi,
    PearsonIV,
    ShiftedCIR,
    StudentT,
    Vasicek,
)
from eigenmef.models.nonlinear import (
    AitSahalia,
    DoubleWell,
    ExponentialOU,
    Hyperbolic,
    Logistic,
    RadialOU,
    SkewHyperbolic,
    Tan,
    ThreeHalves,
)

__all__ = [
    "CEV",
    "CIR",
    "CKLS",
    "AitSahalia",
    "BrennanSchwartz",
    "BrownianMotion",
    "Diffusion",
    "DoubleWell",
    "ExponentialOU",
    "FisherSnedecor",
    "GeometricBrownianMotion",
    "Hyperbolic",
    "Jacobi",
    "Logistic",
    "Model",
    "PearsonIV",
    "RadialOU",
    "ShiftedCIR",
    "SkewHyperbolic",
    "StudentT",
    "Tan",
    "ThreeHalves",
    "Vasicek",
]
