"""Tables, migrations and blobs. The only package that knows SQL dialects."""
