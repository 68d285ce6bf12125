"""Turns Python's type hints into types, and converts between plain values and the objects that they hint.

The same code runs twice, both times in the sandbox: a build asks it for the types, and a worker for the
conversions. It imports no library. It recognises NumPy, Pillow and pydantic once the project has loaded them.
"""
