name: search
description: Finds the passages of a document that answer a question.
vertices:
  read: {component: ./read, files: {document: houseplants}}
  embed: ../text-embedding/embed
  rank: {component: ./rank, parameters: {count: 3}}
edges:
  - input -> read -> embed -> rank -> output
  - read.1 -> rank.1
