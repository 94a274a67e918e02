"""A SIMD type for numba kernels: 16 float64 lanes that are held in vector registers.

numba vectorizes only innermost loops, so a dot product for each of many Gaussians would go through
memory at every term. LLVM splits these vectors to suit any processor. Except for `copy_aligned`,
the functions can be called only from compiled code, and none checks bounds.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model
from numpy.typing import NDArray

WIDTH = 16
Lanes = Any  # Supports +, - and *, with other lanes or with scalars.

_VECTOR = ir.VectorType(ir.DoubleType(), WIDTH)
_CACHE_LINE_BYTES = 64


class _LanesType(types.Type):
    """The numba type of a vector of WIDTH float64 lanes."""

    def __init__(self) -> None:
        """Initialize the numba type of a SIMD vector of `WIDTH` float64 values, named "Lanes"."""
        super().__init__("Lanes")


_LANES = _LanesType()
register_model(_LanesType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))


def copy_aligned(values: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return a copy of the 1-D `values` that starts on a cache line, so no load straddles two."""
    buffer = np.empty(len(values) + _CACHE_LINE_BYTES // values.itemsize)
    copy = buffer[-buffer.ctypes.data % _CACHE_LINE_BYTES // values.itemsize :][: len(values)]
    copy[:] = values
    return copy


def _emit_vector_cast(context: Any, builder: Any, value: Any, value_type: Any) -> Any:
    """Emit IR that broadcasts a scalar `value` to all lanes. A vector is returned unchanged."""
    if value_type == _LANES:
        return value
    scalar = context.cast(builder, value, value_type, types.float64)
    first = builder.insert_element(_VECTOR(ir.Undefined), scalar, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), WIDTH)(None))


def _build_lanewise_intrinsic(emit: Callable[..., Any], *argument_types: Any) -> tuple[Any, Any]:
    """Return the numba signature and code generator of an elementwise operation on SIMD vectors.

    `emit(builder, *vectors)` emits the operation's LLVM IR. Scalar arguments are broadcast first.
    """

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        """Cast each argument to a vector, and emit the operation's IR with `emit`."""
        pairs = zip(values, signature.args, strict=True)
        return emit(builder, *(_emit_vector_cast(context, builder, *pair) for pair in pairs))

    return _LANES(*argument_types), generate_code


def _emit_address(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    """Emit IR for a vector pointer to element `values[1]` of the array `values[0]`."""
    data = context.make_array(signature.args[0])(context, builder, values[0]).data
    return builder.bitcast(builder.gep(data, [values[1]]), _VECTOR.as_pointer())


def _build_load(typing_context: Any, array: Any, start: Any) -> Any:
    """Return the numba signature and code generator that load a SIMD vector from
    `array[start:]`.
    """

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_emit_address(context, builder, signature, values), align=8)

    return _LANES(types.float64[::1], types.intp), generate_code


def _build_store(typing_context: Any, array: Any, start: Any, lanes: Any) -> Any:
    """Return the numba signature and code generator that store SIMD `lanes` at `array[start:]`."""

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[2], _emit_address(context, builder, signature, values), align=8)

    return types.none(types.float64[::1], types.intp, _LANES), generate_code


def _build_broadcast(typing_context: Any, scalar: Any) -> Any:
    """Return the numba signature and code generator that fill a SIMD vector with `scalar`."""
    return _build_lanewise_intrinsic(lambda builder, vector: vector, scalar)


def _build_gather(typing_context: Any, table: Any, indices: Any) -> Any:
    """Return the numba signature and code generator of `table[indices]` for SIMD `indices`."""

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        """Emit an unchecked load from `table` per lane, at that lane's index truncated to int32."""
        index_type = ir.IntType(32)
        data = context.make_array(signature.args[0])(context, builder, values[0]).data
        truncated = builder.fptosi(values[1], ir.VectorType(index_type, WIDTH))
        gathered = _VECTOR(ir.Undefined)
        for lane in map(index_type, range(WIDTH)):
            entry = builder.load(builder.gep(data, [builder.extract_element(truncated, lane)]))
            gathered = builder.insert_element(gathered, entry, lane)
        return gathered

    return _LANES(table, _LANES), generate_code


def _build_floor(typing_context: Any, lanes: Any) -> Any:
    """Return the numba signature and code generator that round the SIMD vector `lanes` down."""

    def emit_floor(builder: Any, vector: Any) -> Any:
        """Emit a call to `llvm.floor`, which rounds each lane of `vector` down."""
        function_type = ir.FunctionType(_VECTOR, [_VECTOR])
        function = cgutils.get_or_insert_function(
            builder.module, function_type, f"llvm.floor.v{WIDTH}f64"
        )
        return builder.call(function, [vector])

    return _build_lanewise_intrinsic(emit_floor, lanes)


def _build_select_if_less(
    typing_context: Any, left: Any, right: Any, if_true: Any, if_false: Any
) -> Any:
    """Return the numba signature and code generator of an elementwise select on SIMD vectors.

    Each element of the result is `if_true if left < right else if_false`.
    """

    def emit_select(builder: Any, left: Any, right: Any, if_true: Any, if_false: Any) -> Any:
        """Emit a per-lane `if_true if left < right else if_false`. NaN compares as false."""
        return builder.select(builder.fcmp_ordered("<", left, right), if_true, if_false)

    return _build_lanewise_intrinsic(emit_select, left, right, if_true, if_false)


def _define_operator(python_operator: Callable[[Any, Any], Any], instruction: str) -> None:
    """Overload the binary `python_operator` for SIMD vectors with an LLVM `instruction`.

    The instruction, such as "fadd", may be contracted into a fused multiply-add.
    """

    def emit_instruction(builder: Any, left: Any, right: Any) -> Any:
        """Emit `instruction` on the vectors `left` and `right`, with the `contract` flag."""
        return getattr(builder, instruction)(left, right, flags=["contract"])

    apply = intrinsic(
        lambda typing_context, left, right: _build_lanewise_intrinsic(emit_instruction, left, right)
    )
    overload(python_operator)(
        lambda left, right: (
            (lambda left, right: apply(left, right)) if _LANES in (left, right) else None
        )
    )


# load(array, start) returns array[start : start + WIDTH], and store(array, start, lanes) sets it.
load: Callable[[NDArray[np.float64], int], Lanes] = intrinsic(_build_load)
store: Callable[[NDArray[np.float64], int, Lanes], None] = intrinsic(_build_store)
# Copies a scalar to every lane.
broadcast: Callable[[float], Lanes] = intrinsic(_build_broadcast)
# Reads a table at each lane's index, which is truncated to an integer.
gather: Callable[[NDArray[np.float64], Lanes], Lanes] = intrinsic(_build_gather)
floor: Callable[[Lanes], Lanes] = intrinsic(_build_floor)
# select_if_less(left, right, if_true, if_false) is `if_true if left < right else if_false` by lane.
select_if_less: Callable[[Lanes, Lanes, Lanes, Lanes], Lanes] = intrinsic(_build_select_if_less)
_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
