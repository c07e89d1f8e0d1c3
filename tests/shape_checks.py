"""Checks the shapes and types in jaxdaw's annotations on every call, within the tests' own process.

jaxtyping does the checking. Any kind of array may stand for another, since the host passes NumPy's, and planning passes
bare shapes, to code that is written for JAX's. Annotations with no array in them are left to pyright.
"""

import ast
import functools
import importlib.machinery
import inspect
import types
import typing

import jaxtyping


@functools.cache
def _of_any_array(hint):
    return hint.dtype[typing.Any, hint.dim_str]


def _is_array(hint):
    return isinstance(hint, type) and issubclass(hint, jaxtyping.AbstractArray)


def _has_array(hint):
    return _is_array(hint) or any(map(_has_array, _parts(hint)))


def _parts(hint):
    return typing.get_args(hint) if typing.get_origin(hint) in (tuple, typing.Union, types.UnionType) else ()


def _fits(value, hint):
    if _is_array(hint):
        return not hasattr(value, "shape") or isinstance(value, _of_any_array(hint))
    parts = _parts(hint)
    if typing.get_origin(hint) is tuple:
        return Ellipsis in parts or not isinstance(value, tuple) or all(map(_fits, value, parts))
    arrays = [part for part in parts if _is_array(part)]
    return not arrays or any(_fits(value, part) for part in arrays)


def checked(function):
    hints = {name: hint for name, hint in getattr(function, "__annotations__", {}).items() if _has_array(hint)}
    if not hints:
        return function
    names = list(inspect.signature(function).parameters)

    def check(values):
        for name, value in values:
            if name in hints and not _fits(value, hints[name]):
                raise TypeError(f"{function.__qualname__}: {name} is {value!r:.200}, not {hints[name]}")

    @functools.wraps(function)
    def wrapper(*arguments, **keywords):
        with jaxtyping.jaxtyped("context"):
            check([*zip(names, arguments, strict=False), *keywords.items()])
            result = function(*arguments, **keywords)
            check([("return", result)])
        return result

    return wrapper


class _Loader(importlib.machinery.SourceFileLoader):
    """Puts `checked` innermost on every function, the nested ones too. It reads and writes no bytecode files."""

    def get_code(self, fullname):
        tree = ast.parse(self.get_data(self.path))
        for node in ast.walk(tree):
            if isinstance(node, ast.FunctionDef):
                node.decorator_list.append(ast.copy_location(ast.Name("_shapes_checked", ast.Load()), node))
        return compile(tree, self.path, "exec", dont_inherit=True)

    def exec_module(self, module):
        module._shapes_checked = checked
        super().exec_module(module)


class Finder:
    @staticmethod
    def find_spec(name, path, target=None):
        spec = importlib.machinery.PathFinder.find_spec(name, path) if name.startswith("jaxdaw.") else None
        if spec is not None:
            spec.loader = _Loader(name, spec.origin)
        return spec
