"""Training a small text encoder from scratch."""

import random

import torch
from transformers import CLIPTextModel, CLIPTokenizer

from ...data.shots import ShotIndex, Span
from ..trainer import Batch, Task


class TextEncoderTask(Task):
    """The pooled states must tell which tokens a text holds.

    Still images say nothing of motion, so an encoder trained through them would lose those words. Some texts are
    random tokens, so that words from a later fine-tune's captions survive too.
    """

    def __init__(self, text_encoder: CLIPTextModel, tokenizer: CLIPTokenizer, shots: ShotIndex) -> None:
        super().__init__()
        self.text_encoder, self.tokenizer, self.shots = text_encoder, tokenizer, shots
        self.head = torch.nn.Linear(text_encoder.config.hidden_size, len(tokenizer))
        torch.nn.init.constant_(self.head.bias, -5)  # Most tokens are absent from any one text.

    def draw(self, size: int, rng: random.Random, progress: float) -> Batch:
        def text() -> str:
            if rng.random() < 0.2:
                return self.tokenizer.decode(rng.choices(range(len(self.tokenizer)), k=rng.randrange(10)))
            return self.shots.pick(Span(1, 1), rng).caption

        texts = [text() for _ in range(size)]
        return {"ids": self.tokenizer(texts, padding="max_length", truncation=True, return_tensors="pt").input_ids}

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        logits = self.head(self.text_encoder(ids).last_hidden_state.mean(1)).float()
        present = torch.zeros_like(logits).scatter_(1, ids, 1)
        return torch.nn.functional.binary_cross_entropy_with_logits(logits, present, reduction="sum") / len(ids)
