from math import hypot

from ppl.worker import run


def cosine(one, other):
    return sum(a * b for a, b in zip(one, other, strict=True)) / (hypot(*one) * hypot(*other))


def compare(embeddings):
    return [[round(cosine(one, other), 3) for other in embeddings] for one in embeddings]


run(compare)
