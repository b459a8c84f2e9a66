"""A batch from tensors that are named as the ONNX graph's inputs are."""

from collections.abc import Mapping

import torch
from torch import Tensor

from crossfield.models.features import Bag, Features
from crossfield.pipeline.data.batch import Batch, vector_bag

DENSE = "dense"  # [rows, numbers], which may stand in for every `dense/NAME`


def batch_of(inputs: Mapping[str, Tensor], features: Features) -> Batch:
    bags = {
        name: Bag(inputs[f"ids/{name}"], *(inputs.get(f"{k}/{name}") for k in Bag._fields[1:]))
        for name in (field.name for field in features.plain_fields)
        if name not in features.vectors
    }
    bags |= {name: vector_bag(inputs[f"vectors/{name}"]) for name in features.vectors}
    for sequence in features.sequences:
        lengths = inputs[f"lengths/{sequence.name}"]
        bags |= {f.name: Bag(inputs[f"ids/{f.name}"], lengths) for f in sequence.fields}
    gaps = {sequence.name: inputs[f"gaps/{sequence.name}"] for sequence in features.sequences}
    if DENSE in inputs:
        dense = inputs[DENSE]
    elif features.dense:
        dense = torch.stack([inputs[f"dense/{name}"] for name in features.dense], 1)
    else:
        first = next(iter(bags.values()))
        dense = torch.zeros((first.ids if first.lengths is None else first.lengths).shape[0], 0)
    return Batch(bags, dense, gaps=gaps)
