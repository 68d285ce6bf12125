import os
from functools import lru_cache

import numpy as np
from huggingface_hub import hf_hub_download, try_to_load_from_cache
from tokenizers import Tokenizer, Truncation

from ppl.worker import run

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # Read on import.
import onnxruntime

MODEL = "Xenova/all-MiniLM-L6-v2"
MAX_TOKENS = 256


def fetch(name):
    """The hub's cache is the component's own, so only the first start needs a network."""
    return try_to_load_from_cache(MODEL, name) or hf_hub_download(MODEL, name)


tokenizer = Tokenizer.from_file(fetch("tokenizer.json")).compile()
session = onnxruntime.InferenceSession(fetch("onnx/model_quantized.onnx"), providers=["CPUExecutionProvider"])


@lru_cache(maxsize=10_000)
def embed(text):
    # One text at a time: this model rounds by the batch, so a vector would depend on its neighbours.
    tokens = tokenizer.encode(text, padding=None, truncation=Truncation(MAX_TOKENS))
    ids = np.array([tokens.ids], dtype=np.int64)
    feed = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
    mean = session.run(None, feed)[0][0].mean(axis=0)
    return mean / np.linalg.norm(mean)


run(lambda texts: [embed(text) for text in texts])
