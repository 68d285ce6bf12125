name: Poster
description: Frames a picture above a strip of labelled colours.
worker:
  input_types: [Image, [String]]
  output_type: Image
