"""16-lane SIMD vectors for numba, with one topic per lane.

numba's auto-vectorizer handles the sampler's short loops well only if the topic count is a compile-time
constant. With explicit LLVM vectors, one compiled kernel serves any topic count and processor.
"""

import operator
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

intrinsic: Any = extending.intrinsic  # untyped: callers do not pass the typing context that comes first

LANE_COUNT = 16  # 32-bit lanes: one cache line
_LLVM_INT32 = ir.IntType(32)
_LLVM_INT_VECTOR = ir.VectorType(_LLVM_INT32, LANE_COUNT)
_LLVM_FLOAT_VECTOR = ir.VectorType(ir.FloatType(), LANE_COUNT)


class _VectorType(types.Type):
    def __init__(self, is_float: bool) -> None:
        self.is_float = is_float
        super().__init__("FloatLanes" if is_float else "IntLanes")


@register_model(_VectorType)
class _VectorDataModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector_type: _VectorType) -> None:
        super().__init__(
            manager, vector_type, _LLVM_FLOAT_VECTOR if vector_type.is_float else _LLVM_INT_VECTOR
        )


_FLOAT_VECTOR_TYPE, _INT_VECTOR_TYPE = _VectorType(True), _VectorType(False)


def _emit_element_pointer(context: Any, builder: Any, signature: Any, args: Any, pointee: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, args[0]).data
    return builder.bitcast(builder.gep(data, [args[1]]), pointee.as_pointer())


def _broadcast_scalar(
    context: Any, builder: Any, value: Any, value_type: Any, vector_type: _VectorType
) -> Any:
    """Broadcast a scalar `value` to every lane. A vector is returned unchanged."""
    if value_type == vector_type:
        return value
    llvm_type, scalar_type = (
        (_LLVM_FLOAT_VECTOR, types.float32) if vector_type.is_float else (_LLVM_INT_VECTOR, types.int32)
    )
    first = builder.insert_element(
        llvm_type(None), context.cast(builder, value, value_type, scalar_type), _LLVM_INT32(0)
    )
    return builder.shuffle_vector(first, first, _LLVM_INT_VECTOR(None))


@intrinsic
def load_vector(_: Any, array: Any, offset: Any) -> Any:
    """Load 16 elements at a flat `offset` of a float32 or int32 `array`. Bounds are not checked."""
    vector_type = _FLOAT_VECTOR_TYPE if array.dtype == types.float32 else _INT_VECTOR_TYPE

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        llvm_type = _LLVM_FLOAT_VECTOR if vector_type.is_float else _LLVM_INT_VECTOR
        return builder.load(_emit_element_pointer(context, builder, signature, args, llvm_type), align=4)

    return vector_type(array, types.int64), generate_code


@intrinsic
def load_vector_if(_: Any, array: Any, offset: Any, condition: Any) -> Any:
    """Load 16 integers if `condition` holds, else zeros without accessing `array`. Branch-free."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        zeros = builder.module.globals.get("zero_lanes")
        if zeros is None:  # not constant, or LLVM would turn the address `select` into a branch
            zeros = ir.GlobalVariable(builder.module, _LLVM_INT_VECTOR, "zero_lanes")
            zeros.initializer, zeros.linkage = _LLVM_INT_VECTOR(None), "weak"
        address = _emit_element_pointer(context, builder, signature, args, _LLVM_INT_VECTOR)
        return builder.load(builder.select(args[2], address, zeros), align=4)

    return _INT_VECTOR_TYPE(array, types.int64, types.boolean), generate_code


@intrinsic
def store_vector(_: Any, array: Any, offset: Any, vector: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(
            args[2], _emit_element_pointer(context, builder, signature, args, args[2].type), align=4
        )

    return types.none(array, types.int64, vector), generate_code


@intrinsic
def prefetch_line(_: Any, array: Any, offset: Any) -> Any:
    """Prefetch the cache line at a flat `offset` of `array`."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = _emit_element_pointer(context, builder, signature, args, ir.IntType(8))
        function_type = ir.FunctionType(ir.VoidType(), [address.type, _LLVM_INT32, _LLVM_INT32, _LLVM_INT32])
        function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
        builder.call(function, [address, _LLVM_INT32(0), _LLVM_INT32(3), _LLVM_INT32(1)])

    return types.none(array, types.int64), generate_code


@intrinsic
def find_lowest_set_bit(_: Any, bits: Any) -> Any:
    """Return the index of the lowest set bit, or 0 if `bits` is 0."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.and_(builder.cttz(args[0], cgutils.false_bit), args[0].type(63))

    return types.int64(types.int64), generate_code


@intrinsic
def to_float_vector(_: Any, vector: Any) -> Any:
    """Convert an int32 vector to float32."""
    return _FLOAT_VECTOR_TYPE(vector), lambda _c, builder, _s, args: builder.sitofp(
        args[0], _LLVM_FLOAT_VECTOR
    )


@intrinsic
def bitcast_vector(_: Any, vector: Any) -> Any:
    """Reinterpret a float32 vector as int32, or the reverse."""
    result_type, llvm_type = (
        (_INT_VECTOR_TYPE, _LLVM_INT_VECTOR) if vector.is_float else (_FLOAT_VECTOR_TYPE, _LLVM_FLOAT_VECTOR)
    )
    return result_type(vector), lambda _c, builder, _s, args: builder.bitcast(args[0], llvm_type)


@intrinsic
def compute_lanewise_max(_: Any, vector: Any, other: Any) -> Any:
    """Return the signed maximum of an integer `vector` and `other`, a vector or a scalar."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        right = _broadcast_scalar(context, builder, args[1], other, vector)
        return builder.select(builder.icmp_signed(">", args[0], right), args[0], right)

    return vector(vector, other), generate_code


@intrinsic
def reduce_max(_: Any, vector: Any) -> Any:
    """Return the maximum over the lanes of an integer `vector`."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        name = f"llvm.vector.reduce.smax.v{LANE_COUNT}i32"
        function_type = ir.FunctionType(_LLVM_INT32, [_LLVM_INT_VECTOR])
        return builder.call(cgutils.get_or_insert_function(builder.module, function_type, name), args)

    return types.int32(vector), generate_code


@intrinsic
def reduce_sum(_: Any, vector: Any) -> Any:
    """Sum the lanes of a float `vector` by tree reduction: fast, and in the same order on every processor."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        total = args[0]
        for stride in (8, 4, 2, 1):
            total = builder.fadd(
                total,
                builder.shuffle_vector(
                    total, total, _LLVM_INT_VECTOR([i ^ stride for i in range(LANE_COUNT)])
                ),
            )
        return builder.extract_element(total, _LLVM_INT32(0))

    return types.float32(vector), generate_code


def _define_vector_operator(operation: Any, float_opcode: str | None, int_opcode: str | None) -> None:
    """Compile `operation` on a vector and a vector or scalar to one LLVM instruction."""

    # Not `overload`, which would compile a function of its own for each pair of types.
    @type_callable(operation)
    def infer_type(_context: Any) -> Any:
        return lambda left, right: left if isinstance(left, _VectorType) else None

    @lower_builtin(operation, _VectorType, types.Any)
    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        left, right = signature.args
        instruction = getattr(builder, str(float_opcode if left.is_float else int_opcode))
        return instruction(args[0], _broadcast_scalar(context, builder, args[1], right, left))


_define_vector_operator(operator.add, "fadd", "add")
_define_vector_operator(operator.sub, "fsub", "sub")
_define_vector_operator(operator.mul, "fmul", "mul")
_define_vector_operator(operator.truediv, "fdiv", None)
_define_vector_operator(operator.and_, None, "and_")
_define_vector_operator(operator.or_, None, "or_")
_define_vector_operator(operator.lshift, None, "shl")
_define_vector_operator(operator.rshift, None, "ashr")
