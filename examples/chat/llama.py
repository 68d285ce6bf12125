"""A Llama model on NumPy alone. It keeps this example small: use your own inference library in its place."""

import json
from collections.abc import Iterator
from pathlib import Path

import ml_dtypes  # noqa: F401 (it teaches NumPy the weights' bfloat16)
import numpy as np
from huggingface_hub import hf_hub_download, try_to_load_from_cache
from safetensors.numpy import load_file
from tokenizers import Tokenizer

# Of a longer prompt, only the end is read.
MOST_TOKENS = 1024


class Llama:
    def __init__(self, model: str) -> None:
        def fetch(name: str) -> str:
            return try_to_load_from_cache(model, name) or hf_hub_download(model, name)

        self.config = json.loads(Path(fetch("config.json")).read_text("utf-8"))
        self.tokenizer = Tokenizer.from_file(fetch("tokenizer.json")).compile()
        self.weights = {
            name.removeprefix("model.").removesuffix(".weight"): weight.astype(np.float32)
            for name, weight in load_file(fetch("model.safetensors")).items()
        }
        self.head_size = self.config["hidden_size"] // self.config["num_attention_heads"]

    def generate(self, prompt: str, max_tokens: int, temperature: float) -> Iterator[str]:
        unread = self.tokenizer.encode(prompt).ids[-MOST_TOKENS:]
        position, cache, pending = 0, {}, []
        for _ in range(min(max_tokens, MOST_TOKENS)):
            scores = self._scores(unread, position, cache)
            # The best score after adding Gumbel noise is a sample from the softmax.
            token = int(np.argmax(scores + temperature * np.random.gumbel(size=len(scores))))
            if token == self.config["eos_token_id"]:
                return
            position, unread = position + len(unread), [token]
            pending.append(token)
            # One character can take several tokens.
            if not (text := self.tokenizer.decode(pending)).endswith("\ufffd"):
                yield text
                pending = []

    def _scores(self, tokens: list[int], start: int, cache: dict) -> np.ndarray:
        """A score for each token that could come next."""
        state, positions = self.weights["embed_tokens"][tokens], np.arange(start, start + len(tokens))
        for number in range(self.config["num_hidden_layers"]):
            layer = f"layers.{number}"
            normed = self._norm(state, f"{layer}.input_layernorm")
            state = state + self._attend(normed, f"{layer}.self_attn", positions, cache)
            normed = self._norm(state, f"{layer}.post_attention_layernorm")
            gate, up = (normed @ self.weights[f"{layer}.mlp.{name}_proj"].T for name in ("gate", "up"))
            state = (
                state + (gate * (1 + np.tanh(gate / 2)) / 2 * up) @ self.weights[f"{layer}.mlp.down_proj"].T
            )
        return self.weights["embed_tokens"] @ self._norm(state[-1], "norm")

    def _attend(self, state: np.ndarray, name: str, positions: np.ndarray, cache: dict) -> np.ndarray:
        # Each is [key head, query head that shares it, token, value].
        shape = (len(state), self.config["num_key_value_heads"], -1, self.head_size)
        queries, keys, values = (
            (state @ self.weights[f"{name}.{part}_proj"].T).reshape(shape).transpose(1, 2, 0, 3)
            for part in "qkv"
        )
        queries, new = self._rotate(queries, positions), np.stack([self._rotate(keys, positions), values])
        keys, values = cache[name] = np.concatenate([cache[name], new], axis=-2) if name in cache else new
        scores = queries @ keys.swapaxes(-1, -2) / self.head_size**0.5
        scores[..., positions[:, None] < np.arange(keys.shape[-2])] = -np.inf
        shares = np.exp(scores - scores.max(axis=-1, keepdims=True))
        mixed = shares / shares.sum(axis=-1, keepdims=True) @ values
        return mixed.transpose(2, 0, 1, 3).reshape(len(state), -1) @ self.weights[f"{name}.o_proj"].T

    def _rotate(self, heads: np.ndarray, positions: np.ndarray) -> np.ndarray:
        speeds = self.config["rope_theta"] ** -(np.arange(0, self.head_size, 2) / self.head_size)
        angles = np.outer(positions, speeds).astype(np.float32)
        (first, second), cos, sin = np.split(heads, 2, axis=-1), np.cos(angles), np.sin(angles)
        return np.concatenate([first * cos - second * sin, second * cos + first * sin], axis=-1)

    def _norm(self, state: np.ndarray, name: str) -> np.ndarray:
        size = np.sqrt(np.mean(state**2, axis=-1, keepdims=True) + self.config["rms_norm_eps"])
        return state / size * self.weights[name]
