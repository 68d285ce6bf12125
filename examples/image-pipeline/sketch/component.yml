name: Sketch
description: Redraws a picture as a pencil sketch.
worker:
  input_type: Image
  output_type: Image
  config_schema:
    stroke: {type: Double, default: 4, description: Roughly the width of a line in pixels.}
