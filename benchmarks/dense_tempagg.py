"""TempAgg's non-local block as its paper writes it: what the low-rank form is tested and timed against."""

import math

from torch import Tensor

from naopipe.model.caeaa.tempagg import NonLocal


def dense_forward(block: NonLocal, queries: Tensor, contexts: Tensor) -> Tensor:
    asking, keys, values = block.query(queries.mT), block.key(contexts.mT), block.value(contexts.mT)
    attention = (asking @ keys.mT / math.sqrt(keys.shape[-1])).softmax(-1)
    return queries + block.dropout(block.output(block.norm((attention @ values).mT).relu().mT).mT)
