from heapq import nlargest

from ppl.worker import config, run


def rank(embeddings, passages):
    question, *candidates = embeddings
    scored = [
        passage | {"score": sum(a * b for a, b in zip(question, candidate, strict=True))}
        for passage, candidate in zip(passages, candidates, strict=True)
    ]
    return nlargest(config.count, scored, key=lambda passage: passage["score"])


run(rank)
