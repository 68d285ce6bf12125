name: helpdesk
vertices:
  sort: src/triage/sorting.py:classify
  reply:
    component: src/triage/replies.py:Responder
    parameters: {company: Initech}
edges: [input -> sort -> reply -> output]
