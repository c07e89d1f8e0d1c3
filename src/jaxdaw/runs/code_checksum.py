"""A checksum of the code behind `module:name`, which the rest of its file can change without."""

import ast
import importlib.util
import sys
import zlib
from pathlib import Path


def code_checksum(source: str) -> int | None:
    """Covers the statements of an imported module that define the name, and those that define what they use.

    So the environment beside a rule can be mended, and comments edited. It is `None` if there are no such statements.
    """
    module, _, qualified_name = source.rpartition(":")
    try:
        text = importlib.util.decode_source(Path(sys.modules[module].__file__ or "").read_bytes())
        statements = ast.parse(text).body
    except (AttributeError, KeyError, OSError, SyntaxError, ValueError):
        return None
    wanted = {qualified_name.partition(".")[0]}
    needed: list[ast.stmt] = []
    while (found := [each for each in statements if _defined_by(each) & wanted]) != needed:
        needed = found
        wanted |= {name for each in needed for name in _names_in(each)}
    return zlib.crc32("\n".join(map(ast.unparse, needed)).encode()) if needed else None


def _defined_by(statement: ast.stmt) -> set[str]:
    if isinstance(statement, ast.FunctionDef | ast.ClassDef):
        return {statement.name}
    if isinstance(statement, ast.Assign):
        return {name for target in statement.targets for name in _names_in(target)}
    if isinstance(statement, ast.AnnAssign | ast.AugAssign):
        return _names_in(statement.target)
    return set()


def _names_in(node: ast.AST) -> set[str]:
    return {each.id for each in ast.walk(node) if isinstance(each, ast.Name)}
