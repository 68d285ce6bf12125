name: Compare Embeddings
description: Gives the cosine similarity of every pair, as a table.
worker:
  input_type: [Embedding]
  output_type: [[Double]]
