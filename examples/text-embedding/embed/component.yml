name: Embed Text
description: Gives a text a unit vector of 384 numbers, with all-MiniLM-L6-v2. It reads the first 256 tokens.
tags: [latest]
worker:
  input_type: String
  output_type: Embedding
  batch: {size: 32}
