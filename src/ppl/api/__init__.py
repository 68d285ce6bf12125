"""The table of operations. Parser, help, routes, OpenAPI, MCP tools and reference pages derive from it."""
