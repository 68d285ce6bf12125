name: Shrink
description: Turns a photo upright and scales it down.
worker:
  input_type: Image
  output_type: Image
  config_schema:
    longest_side: {type: UInt32, default: 1024, description: In pixels. A smaller picture keeps its size.}
