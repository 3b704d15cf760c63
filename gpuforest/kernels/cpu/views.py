"""A Numba type for an array that is just a pointer and a shape.

Numba's own arrays test every index for being negative, which stops vectorisation, and
compile slowly. A view checks nothing, so callers must vouch for every index. It reads
integers as int64 and floats as float64, as the other kernel sets do.
"""

import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.imputils import lower_builtin, lower_getattr
from numba.core.typing import templates
from numba.extending import intrinsic, models, register_model

_INT64 = ir.IntType(64)


class View(types.Type):
    def __init__(self, dtype: Any, ndim: int) -> None:
        self.dtype, self.ndim = dtype, ndim
        super().__init__(f"view({dtype}, {ndim})")

    @property
    def read_as(self) -> Any:
        if isinstance(self.dtype, types.Boolean):
            return types.boolean
        return types.int64 if isinstance(self.dtype, types.Integer) else types.float64


@register_model(View)
class _ViewModel(models.StructModel):
    def __init__(self, manager: Any, view: View) -> None:
        shape = types.UniTuple(types.int64, view.ndim)
        super().__init__(manager, view, [("data", types.voidptr), ("shape", shape)])


@templates.infer_getattr
class _Attributes(templates.AttributeTemplate):
    key = View

    def resolve_shape(self, view: View) -> Any:
        return types.UniTuple(types.int64, view.ndim)


@lower_getattr(View, "shape")
def _lower_shape(context: Any, builder: Any, view: View, value: Any) -> Any:
    return builder.extract_value(value, 1)


def _index_type(view: View) -> Any:
    return types.int64 if view.ndim == 1 else types.UniTuple(types.int64, view.ndim)


def element_pointer(
    context: Any, builder: Any, view: View, value: Any, index: Any
) -> Any:
    offset = index
    if view.ndim > 1:
        offset, *rest = cgutils.unpack_tuple(builder, index)
        for axis, part in enumerate(rest, 1):
            length = builder.extract_value(value, [1, axis])
            offset = builder.add(builder.mul(offset, length), part)
    element = context.get_data_type(view.dtype)
    data = builder.bitcast(builder.extract_value(value, 0), element.as_pointer())
    return builder.gep(data, [offset], inbounds=True)


@templates.infer_global(operator.getitem)
class _GetItem(templates.AbstractTemplate):
    def generic(self, arguments: Any, keywords: Any) -> Any:
        view = arguments[0]
        return view.read_as(view, _index_type(view)) if isinstance(view, View) else None


@templates.infer_global(operator.setitem)
class _SetItem(templates.AbstractTemplate):
    def generic(self, arguments: Any, keywords: Any) -> Any:
        view = arguments[0]
        if not isinstance(view, View):
            return None
        return types.none(view, _index_type(view), types.unliteral(arguments[2]))


@lower_builtin(operator.getitem, View, types.Any)
def _lower_get(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    view = signature.args[0]
    pointer = element_pointer(context, builder, view, *values)
    item = context.unpack_value(builder, view.dtype, pointer, align=1)
    return context.cast(builder, item, view.dtype, view.read_as)


@lower_builtin(operator.setitem, View, types.Any, types.Any)
def _lower_set(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    view, _, given = signature.args
    pointer = element_pointer(context, builder, view, *values[:2])
    item = context.cast(builder, values[2], given, view.dtype)
    context.pack_value(builder, view.dtype, item, pointer, align=1)
    return context.get_dummy_value()


def _make_view(context: Any, builder: Any, view: View, data: Any, shape: Any) -> Any:
    result = cgutils.create_struct_proxy(view)(context, builder)
    result.data, result.shape = builder.bitcast(data, cgutils.voidptr_t), shape
    return result._getvalue()


def _viewed_type(kind: Any) -> Any:
    if isinstance(kind, types.Array):
        if kind.layout != "C":
            raise TypeError("A kernel was given an array that is not C-contiguous.")
        return View(kind.dtype, kind.ndim)
    if isinstance(kind, types.BaseTuple):
        parts = [_viewed_type(part) for part in kind]
        return types.BaseTuple.from_types(parts, getattr(kind, "instance_class", None))
    return kind


def _viewed_value(context: Any, builder: Any, kind: Any, value: Any) -> Any:
    if isinstance(kind, types.Array):
        array = context.make_array(kind)(context, builder, value)
        return _make_view(context, builder, _viewed_type(kind), array.data, array.shape)
    if isinstance(kind, types.BaseTuple):
        pairs = zip(kind, cgutils.unpack_tuple(builder, value), strict=True)
        parts = [_viewed_value(context, builder, *pair) for pair in pairs]
        return context.make_tuple(builder, _viewed_type(kind), parts)
    return value


@intrinsic
def as_views(typing_context: Any, arguments: Any) -> Any:
    """Replace the arrays in a nested tuple by views."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _viewed_value(context, builder, arguments, values[0])

    return _viewed_type(arguments)(arguments), generate


def _flat_view(context: Any, builder: Any, signature: Any, pointer: Any) -> Any:
    no_shape = cgutils.pack_array(builder, [_INT64(0)])
    return _make_view(context, builder, signature.return_type, pointer, no_shape)


@intrinsic
def tail(typing_context: Any, view: Any, index: Any) -> Any:
    """Give a flat view, with no shape, of the items from `index` on."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pointer = element_pointer(context, builder, view, *values)
        return _flat_view(context, builder, signature, pointer)

    return View(view.dtype, 1)(view, _index_type(view)), generate


def _stack_allocator(dtype: Any) -> Any:
    @intrinsic(prefer_literal=True)
    def allocate(typing_context: Any, size: Any) -> Any:
        """Give a flat view of unset memory that lasts until the function returns."""

        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            with builder.goto_entry_block():
                pointer = builder.alloca(
                    context.get_data_type(dtype), size.literal_value
                )
                pointer.align = 64
            return _flat_view(context, builder, signature, pointer)

        return View(dtype, 1)(size), generate

    return allocate


stack_bytes = _stack_allocator(types.uint8)
stack_integers = _stack_allocator(types.int64)
stack_reals = _stack_allocator(types.float64)
