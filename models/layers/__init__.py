"""Layers that several models share. B is the batch, F the fields and d the vectors' width."""

from crossfield.models.layers.interactions import (
    FirstOrder,
    Pairs,
    autocast,
    bi_interaction,
    columns,
    first_order_table,
    pair_sum,
)
from crossfield.models.layers.mlp import MLP, BatchNorm, Dropout, Score, linear

__all__ = [
    "MLP",
    "BatchNorm",
    "Dropout",
    "FirstOrder",
    "Pairs",
    "Score",
    "autocast",
    "bi_interaction",
    "columns",
    "first_order_table",
    "linear",
    "pair_sum",
]
