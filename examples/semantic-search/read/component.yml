name: Read Passages
description: Splits a document at its headings. Gives the texts to embed, the question first, and the passages.
worker:
  input_type: String
  output_types:
    - [String]
    - [{title: String, text: String}]
  file_schema:
    document: {file_type: markdown | text, description: Markdown with a second-level heading over each passage.}
