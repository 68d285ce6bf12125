name: tickets
description: Sends each support ticket to the team that should answer it.
vertices:
  route: ./route
edges:
  - input -> route -> output
