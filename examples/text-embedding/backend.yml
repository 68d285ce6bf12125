name: sentences
description: Embeds sentences, and says how alike each pair is.
vertices:
  each: builtin:flatten
  embed: ./embed
  vectors: builtin:collect
  compare: ./compare
edges:
  - input -> each -> embed -> vectors -> output.embeddings
  - vectors -> compare -> output.similarity
