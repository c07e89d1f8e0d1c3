"""Writes any policy as C99, from the graph that ONNX is written from.

`lowering` turns the graph into a `program`, `schedule` fuses that into statements, `statements` writes them as loops,
and `files` puts them into a source and a header. A plain `tree` and a `law` have writers of their own, to be read.
"""
