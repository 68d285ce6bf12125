name: shop_assistant
description: Answers questions about the Harbour Bikes shop.
vertices:
  retrieve: assistant.py:Retrieve
  answer: assistant.py:Answer
edges:
  - input -> retrieve -> answer -> output
