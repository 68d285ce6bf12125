name: sentences
description: Embeds sentences, and says how alike each pair is.
vertices:
  embed: ./embed
  compare: ./compare
edges:
  - input -> embed -> output.embeddings
  - embed -> compare -> output.similarity
