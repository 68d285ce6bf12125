name: Palette
description: Finds a picture's main colours, the commonest first.
worker:
  input_type: Image
  output_type: [String]
  config_schema:
    count: {type: UInt32, default: 5, description: "The most colours to give, up to 256."}
