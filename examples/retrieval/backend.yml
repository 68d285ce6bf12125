name: retrieval
vertices:
  api:
    component: main.py:app
    volumes: ["documents:data"]
    parameters: {EDITOR_TOKEN: editor_token}
edges: [input -> api -> output]
schedule:
  cron: "0 3 * * *"
  input: {method: POST, path: /reindex}
