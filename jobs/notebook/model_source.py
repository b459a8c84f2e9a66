"""A model class of a notebook or script as a file of its own, for workers, runs and exports.

The file holds the class and what it uses by name. Nothing else of the notebook runs again.
"""

import ast
import contextlib
import inspect
import symtable
import sys
from collections.abc import Iterator
from importlib.util import resolve_name
from types import ModuleType

from crossfield.pipeline.errors import UserError

IN_A_FILE = "Or put the model in a file, and give model.name=FILE.py:Class."


def model_source(model: type) -> str:
    home, name = sys.modules[model.__module__], model.__name__
    if getattr(home, name, None) is not model:
        raise UserError(
            f"{name} was defined inside a function, or has been defined again since. "
            f"Give a class of the top level. {IN_A_FILE}"
        )
    statements = list(_statements(home))
    seen: set[str] = set()
    parts: dict[str, int] = {}  # each piece of code, and its place in the file

    def add(wanted: str) -> None:
        if wanted in seen or wanted not in vars(home) or wanted.startswith("__"):
            return
        seen.add(wanted)
        place, code = _binding(wanted, home, statements)
        parts[code] = place
        for used in _globals_of(symtable.symtable(code, wanted, "exec")):
            add(used)

    add(name)
    return "\n\n".join(sorted(parts, key=parts.__getitem__)) + "\n"


def _statements(home: ModuleType) -> Iterator[ast.AST]:
    """The imports and definitions of the top level, in the order in which they ran."""
    if hasattr(home, "get_ipython"):
        cells = home.In
    else:
        try:
            cells = [inspect.getsource(home)]
        except (OSError, TypeError) as error:
            raise UserError(f"Python keeps no source here: use IPython. {IN_A_FILE}") from error

    def within(node: ast.AST) -> Iterator[ast.AST]:
        for child in ast.iter_child_nodes(node):
            if isinstance(child, ast.ClassDef | ast.FunctionDef | ast.Import | ast.ImportFrom):
                yield child
            else:
                yield from within(child)

    for cell in cells:
        with contextlib.suppress(SyntaxError):  # so that cell never ran
            yield from within(ast.parse(cell))


def _binding(name: str, home: ModuleType, statements: list[ast.AST]) -> tuple[int, str]:
    """Code that gives the name its present value, and where that code belongs."""
    value = vars(home)[name]
    with contextlib.suppress(ValueError, SyntaxError):
        if type(value).__module__ == "builtins" and ast.literal_eval(repr(value)) == value:
            return -1, f"{name} = {value!r}"
    if getattr(value, "__module__", None) == home.__name__ and callable(value):
        for place, node in reversed(list(enumerate(statements))):
            if isinstance(node, ast.ClassDef | ast.FunctionDef) and _defines(node, name, value):
                return place, ast.unparse(node)
    elif imports := [code for node in statements for code in _imports(node, name, home)]:
        return -2, "\n".join(dict.fromkeys(imports))
    raise UserError(
        f"The model uses {name}, a {type(value).__name__} that cannot be stored with it. It may "
        f"use imports, classes, functions and plain values. {IN_A_FILE}"
    )


def _defines(node: ast.ClassDef | ast.FunctionDef, name: str, value: object) -> bool:
    code = getattr(inspect.unwrap(value), "__code__", None)  # type: ignore[arg-type]
    line = code.co_firstlineno if code else getattr(value, "__firstlineno__", None)
    first = min(part.lineno for part in (node, *node.decorator_list))
    return node.name == name == getattr(value, "__name__", None) and line == first


def _imports(node: ast.AST, name: str, home: ModuleType) -> Iterator[str]:
    """The parts of a statement that bind this name to what it is now."""
    value = vars(home)[name]
    if isinstance(node, ast.Import):
        for alias in node.names:
            bound = alias.name if alias.asname else alias.name.partition(".")[0]
            if (alias.asname or bound) == name and sys.modules.get(bound) is value:
                yield from [ast.unparse(ast.Import([alias]))] * (alias.name in sys.modules)
    elif isinstance(node, ast.ImportFrom):
        module = resolve_name("." * node.level + (node.module or ""), home.__package__)
        for alias in node.names:
            theirs = name if alias.name == "*" else alias.name
            there = getattr(sys.modules.get(module), theirs, None)
            if (alias.asname or theirs) == name and there is value:
                yield f"from {module} import {theirs}" + f" as {name}" * (theirs != name)


def _globals_of(scope: symtable.SymbolTable) -> Iterator[str]:
    """A class body's own names count too, since `dim: int = dim` reads the outer one."""
    in_class = scope.get_type() == symtable.SymbolTableType.CLASS
    for symbol in scope.get_symbols():
        if symbol.is_referenced() and (symbol.is_global() or in_class):
            yield symbol.get_name()
    for inner in scope.get_children():
        yield from _globals_of(inner)
