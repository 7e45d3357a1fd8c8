"""SigLIP 2's text tower and tokenizer."""

from collections.abc import Sequence
from pathlib import Path

import torch
from sentencepiece import SentencePieceProcessor
from torch import Tensor, nn
from torch.nn import functional as F

from trainer.encoders.checkpoint import TOKENIZER_FILENAME, read_tower
from trainer.encoders.layers import TransformerBlock, create_layer_norm
from trainer.model_config import STANDARD_MODEL, ModelConfig, TowerConfig

BATCH_SIZE = 8


class TextTower(nn.Module):
    """A transformer that embeds a text from the hidden state at its last position."""

    def __init__(self, config: TowerConfig, vocabulary_size: int, context_length: int) -> None:
        super().__init__()
        self.token_embedding = nn.Embedding.from_pretrained(torch.zeros(vocabulary_size, config.width))
        self.position_embedding = nn.Embedding.from_pretrained(torch.zeros(context_length, config.width))
        self.layers = nn.ModuleList(TransformerBlock(config) for _ in range(config.depth))
        self.final_layer_norm = create_layer_norm(config)
        self.head = nn.Linear(config.width, config.width)

    def forward(self, token_ids: Tensor) -> Tensor:
        """Return (texts, width) unit embeddings of (texts, context_length) `token_ids`."""
        hidden_states = self.token_embedding(token_ids) + self.position_embedding.weight
        for block in self.layers:
            hidden_states = block(hidden_states)
        return F.normalize(self.head(self.final_layer_norm(hidden_states[:, -1])), dim=-1)


class TextEncoder:
    """Tokenizes and embeds texts. The token table is memory-mapped, so only the rows in use are read."""

    def __init__(self, base_directory: Path, config: ModelConfig = STANDARD_MODEL) -> None:
        # Equivalent to the checkpoint's tokenizer.json, which takes seconds and 230 MB to load.
        tokenizer_bytes = (base_directory / TOKENIZER_FILENAME).read_bytes()
        self.tokenizer = SentencePieceProcessor(model_proto=tokenizer_bytes)
        tower_config, state_dict = read_tower(base_directory, "text", config)
        vocabulary_size = len(state_dict["token_embedding.weight"])
        self.context_length = len(state_dict["position_embedding.weight"])
        with torch.device("meta"):
            self.tower = TextTower(tower_config, vocabulary_size, self.context_length)
        self.tower.load_state_dict(state_dict, assign=True)

    def tokenize_text(self, text: str) -> list[int]:
        """Return exactly `context_length` token ids, because the tower reads the last position.

        The text is lowercased here: the model was trained on lowercase text, but its tokenizer keeps case.
        """
        text_ids = self.tokenizer.encode(text.lower())[: self.context_length - 1]
        token_ids = [*text_ids, self.tokenizer.eos_id()]
        padding = [self.tokenizer.pad_id()] * (self.context_length - len(token_ids))
        return token_ids + padding

    @torch.no_grad()
    def __call__(self, texts: Sequence[str]) -> Tensor:
        """Return (texts, width) unit embeddings."""
        token_ids = torch.tensor([self.tokenize_text(text) for text in texts], dtype=torch.long)
        batches = token_ids.view(-1, self.context_length).split(BATCH_SIZE)
        return torch.cat([self.tower(batch) for batch in batches])
