"""Pointers and SIMD vectors for Numba, whose own loops do not keep a row's sums in registers."""

from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

I32, I64 = ir.IntType(32), ir.IntType(64)
PIECE = 16  # a vector is longer than its content by less than this


class Vector(numba.types.Type):
    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"Vector({dtype}, {lanes})")


@register_model(Vector)
class VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.lanes))


def _lanes(numbers: Any) -> Any:
    return ir.Constant(ir.VectorType(I32, len(numbers)), list(numbers))


def _splat(builder: Any, value: Any, lanes: int) -> Any:
    one = builder.insert_element(ir.Constant(ir.VectorType(value.type, 1), None), value, I32(0))
    return builder.shuffle_vector(one, one, _lanes([0] * lanes))


def _call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


def _address(builder: Any, pointer: Any, offset: Any, kind: Any) -> Any:
    return builder.bitcast(builder.gep(pointer, [offset]), kind.as_pointer())


@intrinsic
def pointer(_: Any, address: Any, dtype: Any) -> Any:
    kind = numba.types.CPointer(dtype.dtype)

    def build(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return builder.inttoptr(args[0], context.get_value_type(kind))

    return kind(numba.int64, dtype), build


@intrinsic
def as_float(_: Any, bits: Any) -> Any:
    return numba.float64(numba.int64), lambda _, b, __, args: b.bitcast(args[0], ir.DoubleType())


@intrinsic
def count_up(_: Any, counters: Any, slot: Any) -> Any:
    """Add 1 atomically, and return the value before."""

    def build(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return builder.atomic_rmw("add", builder.gep(args[0], [args[1]]), I64(1), "acq_rel")

    return numba.int64(counters, numba.int64), build


@intrinsic
def prefetch(_: Any, array: Any, offset: Any) -> Any:
    def build(context: Any, builder: Any, _: Any, args: Any) -> None:
        address = _address(builder, args[0], args[1], ir.IntType(8))
        _call(builder, "llvm.prefetch.p0", ir.VoidType(), address, I32(0), I32(3), I32(1))

    return numba.void(array, numba.int64), build


@intrinsic(prefer_literal=True)
def filled(_: Any, value: Any, lanes: Any) -> Any:
    vector = Vector(value, lanes.literal_value)
    return vector(value, lanes), lambda _, b, __, args: _splat(b, args[0], vector.lanes)


@intrinsic
def multiply_add(_: Any, total: Any, left: Any, right: Any) -> Any:
    def build(context: Any, builder: Any, _: Any, args: Any) -> Any:
        product = builder.fmul(args[1], args[2], flags=["contract"])
        return builder.fadd(args[0], product, flags=["contract"])

    return total(total, total, total), build


@intrinsic(prefer_literal=True)
def load(_: Any, array: Any, offset: Any, size: Any, lanes: Any) -> Any:
    """Read on past the end of a row, but not past `size`. NEON has no masked load."""
    vector = Vector(array.dtype, lanes.literal_value)

    def build(context: Any, builder: Any, _: Any, args: Any) -> Any:
        (array, offset, size, _), kind = args, context.get_value_type(vector)
        result, room = cgutils.alloca_once(builder, kind), builder.sub(size, offset)
        fits = builder.icmp_signed(">=", room, I64(vector.lanes))
        with builder.if_else(fits, likely=True) as (whole, at_the_end):
            with whole:
                builder.store(builder.load(_address(builder, array, offset, kind), align=1), result)
            with at_the_end:
                inside = _first(builder, room, range(vector.lanes))
                arguments = _address(builder, array, offset, kind), I32(1), inside, kind(None)
                name = f"llvm.masked.load.v{vector.lanes}f{vector.dtype.bitwidth}.p0"
                builder.store(_call(builder, name, kind, *arguments), result)
        return builder.load(result)

    return vector(array, numba.int64, numba.int64, lanes), build


@intrinsic
def store(_: Any, array: Any, offset: Any, count: Any, vector: Any) -> Any:
    """Write the first `count` lanes."""

    def build(context: Any, builder: Any, _: Any, args: Any) -> None:
        array, offset, count, value = args
        for first in range(0, vector.lanes, PIECE):
            lanes = range(first, min(first + PIECE, vector.lanes))
            piece = builder.shuffle_vector(value, value, _lanes(lanes))
            address = _address(builder, array, builder.add(offset, I64(first)), piece.type)
            if lanes.stop < vector.lanes:
                builder.store(piece, address, align=1)
                continue
            with builder.if_else(builder.icmp_signed("==", count, I64(lanes.stop))) as (
                whole,
                part,
            ):
                with whole:
                    builder.store(piece, address, align=1)
                with part:
                    name = f"llvm.masked.store.v{len(lanes)}f{vector.dtype.bitwidth}.p0"
                    inside = _first(builder, count, lanes)
                    _call(builder, name, ir.VoidType(), piece, address, I32(1), inside)

    return numba.void(array, numba.int64, numba.int64, vector), build


def _first(builder: Any, count: Any, lanes: range) -> Any:
    limit = _splat(builder, builder.trunc(count, I32), len(lanes))
    return builder.icmp_signed("<", _lanes(lanes), limit)
