import os

import numpy as np
from huggingface_hub import hf_hub_download, try_to_load_from_cache
from tokenizers import Tokenizer, Truncation

from ppl.worker import run

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # Read on import.
import onnxruntime

MODEL = "Xenova/all-MiniLM-L6-v2"
MAX_TOKENS = 256
MAX_REMEMBERED = 10_000


def fetch(name):
    """The hub's cache is the component's own, so only the first start needs a network."""
    return try_to_load_from_cache(MODEL, name) or hf_hub_download(MODEL, name)


tokenizer = Tokenizer.from_file(fetch("tokenizer.json")).compile()
session = onnxruntime.InferenceSession(fetch("onnx/model_quantized.onnx"), providers=["CPUExecutionProvider"])
remembered = {}


def infer(texts):
    """One run of the model, with the shorter texts padded to the longest."""
    rows = [tokenizer.encode(text, padding=None, truncation=Truncation(MAX_TOKENS)).ids for text in texts]
    ids = np.zeros((len(rows), max(map(len, rows))), dtype=np.int64)
    mask = np.zeros_like(ids)
    for index, row in enumerate(rows):
        ids[index, : len(row)], mask[index, : len(row)] = row, 1
    feed = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
    sums = session.run(None, feed)[0].sum(axis=1, where=mask[:, :, None] == 1)
    return sums / np.linalg.norm(sums, axis=1, keepdims=True)


def embed(texts):
    """With `batch` in component.yml, it gets the texts that have queued, and returns a vector for each."""
    if len(remembered) > MAX_REMEMBERED:
        remembered.clear()
    if new := [text for text in texts if text not in remembered]:
        remembered.update(zip(new, infer(new), strict=True))
    return [remembered[text] for text in texts]


run(embed)
