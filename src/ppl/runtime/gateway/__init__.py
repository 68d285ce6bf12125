"""The process that owns the workers and answers their URLs. It never reads the database."""
