"""Transformer layers in DETR's manner: positions are added to queries and keys, never to values.

The norm comes before each sublayer, which trains without DETR's long schedule.
"""

from typing import NamedTuple, cast

from torch import Tensor, nn
from torch.nn import functional

from naopipe.model.naogat.settings import NaogatSettings


def mlp(inputs: int, hidden: int, outputs: int) -> nn.Sequential:
    """Returns two linear layers with a ReLU between them."""
    return nn.Sequential(nn.Linear(inputs, hidden), nn.ReLU(), nn.Linear(hidden, outputs))


class Projection(nn.Sequential):
    """A norm and a linear map of cached features.

    The norm's gain and bias are folded into the map, which spares the backward pass all work of the features' size.
    """

    def __init__(self, channels: int, width: int) -> None:
        super().__init__(nn.LayerNorm(channels), nn.Linear(channels, width))

    def forward(self, features: Tensor) -> Tensor:
        norm, linear = cast(nn.LayerNorm, self[0]), cast(nn.Linear, self[1])
        normed = functional.layer_norm(features.float(), norm.normalized_shape, eps=norm.eps)
        return functional.linear(normed, linear.weight * norm.weight, linear.bias + linear.weight @ norm.bias)


class Attention(nn.Module):
    """Multi-head attention, with separate inputs for the keys and the values."""

    def __init__(self, settings: NaogatSettings) -> None:
        super().__init__()
        self.heads = settings.heads
        self.query, self.key, self.value, self.output = (nn.Linear(settings.width, settings.width) for _ in range(4))

    def forward(self, queries: Tensor, keys: Tensor, values: Tensor, visible: Tensor | None) -> Tensor:
        """Attends from B x Q x width to B x K x width. The boolean mask `visible` broadcasts to B x Q x K."""
        projected = (self.query(queries), self.key(keys), self.value(values))
        query, key, value = (each.unflatten(-1, (self.heads, -1)).transpose(1, 2) for each in projected)
        mixed = functional.scaled_dot_product_attention(
            query, key, value, None if visible is None else visible[:, None]
        )
        output: Tensor = self.output(mixed.transpose(1, 2).flatten(2))
        return output


class Memory(NamedTuple):
    """The tokens that a decoder attends to, their position encodings, and the mask of those that it may see."""

    tokens: Tensor
    positions: Tensor
    visible: Tensor


class Transformer(nn.Module):
    """An encoder or a decoder. Each layer has self-attention, a decoder's cross-attention, and a feed-forward part."""

    def __init__(self, settings: NaogatSettings, layers: int, *, decoder: bool = False) -> None:
        super().__init__()
        self.layers = nn.ModuleList(_Layer(settings, decoder) for _ in range(layers))
        self.norm = nn.LayerNorm(settings.width)

    def forward(
        self, tokens: Tensor, positions: Tensor, visible: Tensor | None = None, memory: Memory | None = None
    ) -> Tensor:
        """Returns the transformed tokens.

        Args:
            tokens: B x L x width.
            positions: Their position encodings.
            visible: A boolean mask for the self-attention, which broadcasts to B x L x L.
            memory: What a decoder attends to.
        """
        for layer in self.layers:
            tokens = layer(tokens, positions, visible, memory)
        normed: Tensor = self.norm(tokens)
        return normed


class _Layer(nn.Module):
    compiles_alone = True

    def __init__(self, settings: NaogatSettings, decoder: bool) -> None:
        super().__init__()
        self.self_norm, self.self_attention = nn.LayerNorm(settings.width), Attention(settings)
        if decoder:
            self.memory_norm, self.memory_attention = nn.LayerNorm(settings.width), Attention(settings)
        self.norm, self.feedforward = (
            nn.LayerNorm(settings.width),
            mlp(settings.width, settings.feedforward, settings.width),
        )
        self.dropout = nn.Dropout(settings.dropout)

    def forward(self, tokens: Tensor, positions: Tensor, visible: Tensor | None, memory: Memory | None) -> Tensor:
        normed = self.self_norm(tokens)
        placed = normed + positions
        tokens = tokens + self.dropout(self.self_attention(placed, placed, normed, visible))
        if memory is not None:
            queries, keys = self.memory_norm(tokens) + positions, memory.tokens + memory.positions
            tokens = tokens + self.dropout(self.memory_attention(queries, keys, memory.tokens, memory.visible))
        output: Tensor = tokens + self.dropout(self.feedforward(self.norm(tokens)))
        return output
