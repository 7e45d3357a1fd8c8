"""The transformer layers that both towers use. Submodule names match the published checkpoint's keys."""

from torch import Tensor, nn
from torch.nn import functional as F

from trainer.model_config import TowerConfig


def create_layer_norm(config: TowerConfig) -> nn.LayerNorm:
    """Return a layer norm with SigLIP's epsilon."""
    return nn.LayerNorm(config.width, eps=1e-6)


class Attention(nn.Module):
    """Multi-head self-attention."""

    def __init__(self, config: TowerConfig) -> None:
        super().__init__()
        self.head_count = config.head_count
        self.q_proj = nn.Linear(config.width, config.width)
        self.k_proj = nn.Linear(config.width, config.width)
        self.v_proj = nn.Linear(config.width, config.width)
        self.out_proj = nn.Linear(config.width, config.width)

    def forward(self, hidden_states: Tensor) -> Tensor:
        """Return the attention output. Both it and `hidden_states` are (batch, tokens, width)."""
        query, key, value = self._project_qkv(hidden_states)
        return self._project_output(F.scaled_dot_product_attention(query, key, value))

    def attend_merged_tokens(
        self, hidden_states: Tensor, patch_counts: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Apply proportional attention: each token counts as `patch_counts` (batch, 1, tokens) equal tokens.

        Returns the output (batch, tokens, width), the keys (batch, tokens, head_width) and the attention
        that each token received (batch, 1, tokens). The last two are averaged over the heads.
        """
        query, key, value = self._project_qkv(hidden_states)
        logits = query @ key.transpose(2, 3) * key.shape[-1] ** -0.5 + patch_counts.log()[:, None]
        attention_weights = logits.softmax(-1)
        output = self._project_output(attention_weights @ value)
        return output, key.mean(1), (patch_counts[:, None] @ attention_weights).mean(1)

    def _project_qkv(self, hidden_states: Tensor) -> list[Tensor]:
        """Return the queries, keys and values, each (batch, heads, tokens, head_width)."""
        return [
            projection(hidden_states).unflatten(-1, (self.head_count, -1)).transpose(1, 2)
            for projection in (self.q_proj, self.k_proj, self.v_proj)
        ]

    def _project_output(self, head_outputs: Tensor) -> Tensor:
        """Concatenate and project (batch, heads, tokens, head_width) into (batch, tokens, width)."""
        return self.out_proj(head_outputs.transpose(1, 2).flatten(2))


class Mlp(nn.Module):
    """Two linear layers with a GELU between them."""

    def __init__(self, config: TowerConfig) -> None:
        super().__init__()
        self.fc1 = nn.Linear(config.width, config.mlp_width)
        self.fc2 = nn.Linear(config.mlp_width, config.width)

    def forward(self, hidden_states: Tensor) -> Tensor:
        return self.fc2(F.gelu(self.fc1(hidden_states), approximate="tanh"))


class TransformerBlock(nn.Module):
    """A pre-norm transformer block, which maps (batch, tokens, width) to the same shape."""

    def __init__(self, config: TowerConfig) -> None:
        super().__init__()
        self.layer_norm1 = create_layer_norm(config)
        self.self_attn = Attention(config)
        self.layer_norm2 = create_layer_norm(config)
        self.mlp = Mlp(config)

    def forward(self, hidden_states: Tensor) -> Tensor:
        return self.apply_mlp(hidden_states + self.self_attn(self.layer_norm1(hidden_states)))

    def apply_mlp(self, hidden_states: Tensor) -> Tensor:
        """Run the second half of the block: layer norm, MLP and residual connection."""
        return hidden_states + self.mlp(self.layer_norm2(hidden_states))
