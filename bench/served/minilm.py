"""all-MiniLM-L6-v2 on one thread. ppl, Mosec and the bare loop all run this file.

As a program, it takes the model's folder, a text, a batch size and seconds. It prints the texts that it
embedded each second, and the text's vector.
"""

import json
import os
import sys
import time

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["TOKENIZERS_PARALLELISM"] = "false"

import numpy as np
import onnxruntime
from tokenizers import Tokenizer


def load(folder):
    """The function from a list of texts to an array with a unit vector for each."""
    tokenizer = Tokenizer.from_file(f"{folder}/tokenizer.json").compile()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    session = onnxruntime.InferenceSession(f"{folder}/onnx/model_quantized.onnx", options)

    def embed(texts):
        rows = [tokenizer.encode(text, padding=None).ids for text in texts]
        ids = np.zeros((len(rows), max(map(len, rows))), np.int64)
        for padded, row in zip(ids, rows, strict=True):
            padded[: len(row)] = row
        mask = (ids != 0).astype(np.int64)
        feed = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
        sums = (session.run(None, feed)[0] * mask[:, :, None].astype(np.float32)).sum(axis=1)
        return sums / np.linalg.norm(sums, axis=1, keepdims=True)

    return embed


if __name__ == "__main__":
    folder, text, size, seconds = sys.argv[1:]
    embed, texts = load(folder), [text] * int(size)
    vector = embed(texts)[0]
    began, count = time.perf_counter(), 0
    while time.perf_counter() < began + float(seconds):
        count += len(embed(texts))
    print(json.dumps([count / (time.perf_counter() - began), vector.tolist()]))
