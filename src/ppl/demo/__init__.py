"""`ppl demo`: the whole story, told by real commands."""
