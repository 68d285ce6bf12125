name: Route
description: Picks the team whose words a ticket uses most.
worker:
  input_type: String
  output_type: String
