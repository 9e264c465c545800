"""A block of a ViT that works on half of the patches, for CPUs on which 8 bits gain too little."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class HalfBlock(nn.Module):
    """Updates the class token and the patches of one colour of a chessboard, from all tokens.

    Each other patch gets the update of the one among those that is most like it. Features are
    means over patches, so this samples a mean; merging patches, as ToMe does, would bias it.

    Args:
        block: Of timm's ``VisionTransformer``, with one class token.
        side: The number of patches in a row.
    """

    def __init__(self, block: Any, side: int) -> None:
        super().__init__()
        self.block = block
        places = torch.arange(side)
        chosen = ((places[:, None] + places) % 2 == 0).flatten()
        self.chosen = F.pad(chosen.nonzero()[:, 0] + 1, (1, 0))
        weight, bias, width = block.attn.qkv.weight, block.attn.qkv.bias, block.attn.qkv.in_features
        self.query = _linear(weight[:width], bias[:width])
        self.key_value = _linear(weight[width:], bias[width:])

    def forward(self, tokens: Tensor) -> Tensor:
        block, heads = self.block, self.block.attn.num_heads
        every = block.norm1(tokens)
        chosen = every.index_select(1, self.chosen)
        query = self.query(chosen).unflatten(2, (heads, -1)).transpose(1, 2)
        key, value = self.key_value(every).unflatten(2, (2, heads, -1)).permute(2, 0, 3, 1, 4)
        attended = F.scaled_dot_product_attention(query, key, value).transpose(1, 2).flatten(2)
        update = block.ls1(block.attn.proj(attended))
        update += block.ls2(block.mlp(block.norm2(tokens.index_select(1, self.chosen) + update)))
        closeness = torch.baddbmm(chosen.square().sum(2)[:, None], every, chosen.mT, beta=-0.5)
        nearest = closeness.argmax(2) + len(self.chosen) * torch.arange(len(tokens))[:, None]
        return F.embedding(nearest, update.flatten(0, 1)).add_(tokens)


def _linear(weight: Tensor, bias: Tensor) -> nn.Linear:
    linear = nn.Linear(weight.shape[1], len(weight), device="meta")
    linear.load_state_dict({"weight": weight, "bias": bias}, assign=True)
    return linear
