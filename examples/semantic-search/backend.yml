name: search
description: Finds the passages of a document that answer a question.
vertices:
  read: {component: ./read, files: {document: houseplants}}
  each: builtin:flatten
  embed: ../text-embedding/embed
  vectors: builtin:collect
  rank: {component: ./rank, parameters: {count: 3}}
edges:
  - input -> read -> each -> embed -> vectors -> rank -> output
  - read.1 -> rank.1
