name: Rank Passages
description: Orders passages by how near they lie to a question. Takes unit vectors, the question's first.
worker:
  input_types:
    - [Embedding]
    - [{title: String, text: String}]
  output_type: [{title: String, text: String, score: Double}]
  config_schema:
    count: {type: UInt32, default: 5, description: How many passages to give.}
