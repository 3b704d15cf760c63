"""Python that CuPy's transpiler can read, made from the Python that we write.

The transpiler takes only arrays and numbers. A parameter annotated with a NamedTuple,
a *record*, therefore becomes a parameter for each field. The global name `variant`
stands for the options that a kernel is compiled for, so branches on it are dropped.
An index of several axes becomes a flat one: CuPy would multiply each by a stride that
it reads at run time, which costs two registers for every field of a row.
"""

import ast
import functools
import inspect
import itertools
import linecache
import textwrap
from collections.abc import Callable, Iterable
from typing import Any

from cupyx import jit

from gpuforest.formulas.primitives import integer
from gpuforest.kernels.cuda.intrinsics import REWRITTEN, SUBSTITUTES
from gpuforest.kernels.linking import is_plain_function, references

Function = Callable[..., Any]
_serial = itertools.count()


def flat_arguments(arguments: Iterable[Any]) -> list[Any]:
    fields: list[Any] = []
    for value in arguments:
        if isinstance(value, tuple):
            fields += value
        else:
            fields.append(value)
    return fields


def _define(name: str, text: str, scope: dict[str, Any]) -> Function:
    """Make a function whose source the transpiler can find."""
    path = f"<gpuforest kernel {next(_serial)}>"
    linecache.cache[path] = (len(text), None, text.splitlines(keepends=True), path)
    own: dict[str, Function] = {}
    exec(compile(text, path, "exec"), scope, own)
    return own[name]


def _is_record(kind: Any) -> bool:
    return isinstance(kind, type) and hasattr(kind, "_fields")


def _call(name: str, *arguments: ast.expr) -> ast.expr:
    return ast.Call(ast.Name(name), list(arguments), [])


def _assign(target: ast.expr, value: ast.expr) -> ast.stmt:
    return ast.Assign([target], value, lineno=0)


class _Untupler(ast.NodeTransformer):
    """Tuples would need a C++ header that takes over a second for each kernel."""

    def _flat_index(self, array: ast.expr, index: ast.Tuple) -> list[ast.expr]:
        return [
            _call("flat_", array),
            _call("offset_", array, *map(self.visit, index.elts)),
        ]

    def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
        match node:
            case ast.Subscript(ast.Attribute(array, "shape"), axis):
                return _call("length_", array, axis)
            case ast.Subscript(array, ast.Tuple() as index):
                node.value, node.slice = self._flat_index(array, index)
                return node
        return self.generic_visit(node)

    def visit_Call(self, node: ast.Call) -> ast.AST:
        match node:
            case ast.Call(
                ast.Name("add_at" | "atomic_add"), [array, ast.Tuple() as index, amount]
            ):
                node.args = [*self._flat_index(array, index), self.visit(amount)]
                return node
        return self.generic_visit(node)

    def visit_Tuple(self, node: ast.Tuple) -> ast.AST:
        return _call("pack_", *map(self.visit, node.elts))

    def visit_Assign(self, node: ast.Assign) -> Any:
        if not isinstance(node.targets[0], ast.Tuple):
            return self.generic_visit(node)
        packed = ast.Name(f"tuple_{node.lineno}")
        return [_assign(packed, self.visit(node.value))] + [
            _assign(self.visit(target), _call("part_", packed, ast.Constant(place)))
            for place, target in enumerate(node.targets[0].elts)
        ]


class _Flattener(ast.NodeTransformer):
    def __init__(self, scope: dict[str, Any]) -> None:
        self._scope = scope
        self.records: dict[str, tuple[str, ...]] = {}

    def _fields(self, name: str) -> list[str]:
        if name not in self.records:
            return [name]
        return [f"{name}_{field}" for field in self.records[name]]

    def _note(self, name: str, kind: ast.expr | None) -> bool:
        record: Any = self._scope.get(kind.id) if isinstance(kind, ast.Name) else None
        if is_record := _is_record(record):
            self.records[name] = record._fields
        return is_record

    def visit_arguments(self, node: ast.arguments) -> ast.arguments:
        for parameter in node.args:
            self._note(parameter.arg, parameter.annotation)
        node.args = [
            ast.arg(name) for own in node.args for name in self._fields(own.arg)
        ]
        return node

    def visit_Assign(self, node: ast.Assign) -> Any:
        """A record is made by a statement of its own, from positional arguments."""
        self.generic_visit(node)
        match node:
            case ast.Assign([ast.Name(name)], ast.Call(kind, values)) if self._note(
                name, kind
            ):
                pairs = zip(self._fields(name), values, strict=True)
                return [_assign(ast.Name(own), value) for own, value in pairs]
        return node

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        if isinstance(node.value, ast.Name) and node.value.id in self.records:
            return ast.Name(f"{node.value.id}_{node.attr}")
        return self.generic_visit(node)

    def visit_Name(self, node: ast.Name) -> Any:
        return (
            list(map(ast.Name, self._fields(node.id)))
            if node.id in self.records
            else node
        )


@functools.cache
def specialised(function: Any, variant: Any = None) -> Function:
    """Copy a function and those that it calls, without records and for one variant."""
    names = {
        name: specialised(value, variant)
        if is_plain_function(value) and value not in SUBSTITUTES
        else value
        for name, value in references(function).items()
    }
    if "variant" in names:
        names["variant"] = variant
    scope = function.__globals__ | names | REWRITTEN
    tree: Any = ast.parse(textwrap.dedent(inspect.getsource(function))).body[0]
    tree.returns = None
    text = ast.unparse(_Untupler().visit(_Flattener(scope).visit(tree)))
    made = _define(function.__name__, text + "\n", scope)
    vars(made)["variant"] = variant
    return made


def _parameters(routine: Function, dimensions: int) -> list[str]:
    return list(inspect.signature(routine).parameters)[dimensions:]


def _index(dimensions: int, across: str) -> str:
    return "item_" if dimensions == 1 else f"item_ // {across}, item_ % {across}"


def _scope(*routines: Function) -> dict[str, Any]:
    calls = {f"routine_{place}": routine for place, routine in enumerate(routines)}
    return calls | {"jit": jit, "integer": integer, "__name__": routines[0].__module__}


@functools.cache
def over_items(routine: Function, dimensions: int) -> Function:
    """Make a kernel that gives each item of a specialised routine a thread.

    It takes the number of items and the length of their last axis, then the routine's
    arguments.
    """
    arguments = ", ".join(_parameters(routine, dimensions))
    name = f"each_{routine.__name__.lstrip('_')}"
    text = (
        f"def {name}(items_, across_, {arguments}):\n"
        "    item_ = integer(jit.blockIdx.x) * jit.blockDim.x + jit.threadIdx.x\n"
        "    if item_ < items_:\n"
        f"        routine_0({_index(dimensions, 'across_')}, {arguments})\n"
    )
    return _define(name, text, _scope(routine))


@functools.cache
def in_turn(calls: tuple[tuple[Function, int, tuple[int, ...]], ...]) -> Function:
    """Make a kernel of one block that runs several routines, with barriers between.

    A call is a routine, its dimensions, and the kernel's parameters that hold what
    `over_items` would take.
    """
    routines = [routine for routine, _, _ in calls]
    count = 1 + max(max(places) for _, _, places in calls)
    name = "_then_".join(
        routine.__name__.lstrip("_") for routine in (routines[0], routines[-1])
    )
    lines = [f"def {name}({', '.join(f'given_{place}' for place in range(count))}):"]
    lines.append("    thread_ = integer(jit.threadIdx.x)")
    for turn, (_, dimensions, places) in enumerate(calls):
        items, across, *arguments = (f"given_{place}" for place in places)
        call = ", ".join([_index(dimensions, across), *arguments])
        lines += ["    jit.syncthreads()"] * (turn > 0) + [
            f"    for item_ in range(thread_, {items}, jit.blockDim.x + 0):",
            f"        routine_{turn}({call})",
        ]
    return _define(name, "\n".join([*lines, ""]), _scope(*routines))
