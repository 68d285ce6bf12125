"""OpenAI's Whisper on NumPy, with greedy decoding. It reads the published weights, and needs no PyTorch."""

import json
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download, try_to_load_from_cache
from numpy.lib.stride_tricks import sliding_window_view
from safetensors.numpy import load_file
from tokenizers import Tokenizer

SAMPLE_RATE = 16_000
# The model hears 30 seconds at a time.
WINDOW = 30 * SAMPLE_RATE
FFT, HOP, HEAD_SIZE = 400, 160, 64


class Whisper:
    def __init__(self, model: str):
        def fetch(name):
            return Path(try_to_load_from_cache(model, name) or hf_hub_download(model, name))

        stored = load_file(fetch("model.safetensors"))
        self.weights = {name.removeprefix("model."): value for name, value in stored.items()}
        self.layers = range(json.loads(fetch("config.json").read_bytes())["encoder_layers"])
        self.tokens = json.loads(fetch("generation_config.json").read_bytes())
        self.filters = np.array(json.loads(fetch("preprocessor_config.json").read_bytes())["mel_filters"])
        self.tokenizer = Tokenizer.from_file(str(fetch("tokenizer.json"))).compile()

    def transcribe(self, samples: np.ndarray) -> tuple[str, str]:
        """The language and the text of one window."""
        audio, tokens = self.encode(samples), self.tokens
        heard = [self.keys_and_values(f"decoder.layers.{n}.encoder_attn", audio) for n in self.layers]
        said = [[] for _ in self.layers]
        scores = self.step(tokens["decoder_start_token_id"], heard, said)
        language, token = max(tokens["lang_to_id"].items(), key=lambda item: scores[item[1]])
        for each in (token, tokens["task_to_id"]["transcribe"], tokens["no_timestamps_token_id"]):
            scores = self.step(each, heard, said)
        text, end = [], tokens["eos_token_id"]
        while len(text) < tokens["max_length"] // 2:
            scores[tokens["suppress_tokens"] + ([] if text else tokens["begin_suppress_tokens"])] = -np.inf
            # Every token after `end` is a marker, and no text.
            if (token := int(scores[: end + 1].argmax())) == end:
                break
            text.append(token)
            scores = self.step(token, heard, said)
        return language.strip("<|>"), self.tokenizer.decode(text)

    def encode(self, samples):
        padded = np.pad(np.pad(samples, (0, WINDOW - len(samples))), FFT // 2, mode="reflect")
        frames = sliding_window_view(padded, FFT)[::HOP][:-1] * np.hanning(FFT + 1)[:-1]
        mel = np.log10(np.maximum(np.abs(np.fft.rfft(frames)) ** 2 @ self.filters.T, 1e-10))
        x = (np.maximum(mel, mel.max() - 8) / 4 + 1).astype(np.float32)
        for name, stride in (("encoder.conv1", 1), ("encoder.conv2", 2)):
            patches = sliding_window_view(np.pad(x, ((1, 1), (0, 0))), 3, axis=0)[::stride]
            x = gelu(self.linear(name, patches.reshape(len(patches), -1)))
        x += self.weights["encoder.embed_positions.weight"]
        for layer in (f"encoder.layers.{n}" for n in self.layers):
            normal = self.norm(f"{layer}.self_attn_layer_norm", x)
            x += self.attend(f"{layer}.self_attn", normal, self.keys_and_values(f"{layer}.self_attn", normal))
            x += self.feed_forward(layer, x)
        return self.norm("encoder.layer_norm", x)

    def step(self, token, heard, said):
        """The scores of the next token. `said` gathers each layer's keys and values of the tokens so far."""
        embeddings = self.weights["decoder.embed_tokens.weight"]
        x = embeddings[[token]] + self.weights["decoder.embed_positions.weight"][len(said[0])]
        for n in self.layers:
            layer = f"decoder.layers.{n}"
            normal = self.norm(f"{layer}.self_attn_layer_norm", x)
            said[n].append(self.keys_and_values(f"{layer}.self_attn", normal))
            x += self.attend(f"{layer}.self_attn", normal, np.concatenate(said[n], axis=2))
            normal = self.norm(f"{layer}.encoder_attn_layer_norm", x)
            x += self.attend(f"{layer}.encoder_attn", normal, heard[n])
            x += self.feed_forward(layer, x)
        return embeddings @ self.norm("decoder.layer_norm", x)[0]

    def keys_and_values(self, name, x):
        return np.stack([heads(self.linear(f"{name}.{part}", x)) for part in ("k_proj", "v_proj")])

    def attend(self, name, x, keys_and_values):
        keys, values = keys_and_values
        scores = heads(self.linear(f"{name}.q_proj", x) * HEAD_SIZE**-0.5) @ keys.swapaxes(1, 2)
        shares = np.exp(scores - scores.max(-1, keepdims=True))
        mixed = shares @ values / shares.sum(-1, keepdims=True)
        return self.linear(f"{name}.out_proj", mixed.swapaxes(0, 1).reshape(x.shape))

    def feed_forward(self, layer, x):
        wide = self.linear(f"{layer}.fc1", self.norm(f"{layer}.final_layer_norm", x))
        return self.linear(f"{layer}.fc2", gelu(wide))

    def linear(self, name, x):
        weight = self.weights[f"{name}.weight"]
        return x @ weight.reshape(len(weight), -1).T + self.weights.get(f"{name}.bias", 0)

    def norm(self, name, x):
        standard = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)
        return standard * self.weights[f"{name}.weight"] + self.weights[f"{name}.bias"]


def heads(x):
    return x.reshape(len(x), -1, HEAD_SIZE).swapaxes(0, 1)


def gelu(x):
    """The usual tanh approximation, since NumPy has no erf."""
    return 0.5 * x * (1 + np.tanh(0.7978846 * (x + 0.044715 * x * x * x)))
