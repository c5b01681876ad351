"""Pointers and SIMD vectors for Numba, whose own loops do not keep a row's sums in registers."""

from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

I32, I64 = ir.IntType(32), ir.IntType(64)
PIECE = 16  # lanes. Only a vector's last piece may reach beyond its content.


class Vector(numba.types.Type):
    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype, self.lanes, self.starts = dtype, min(lanes, PIECE), range(0, lanes, PIECE)
        super().__init__(f"Vector({dtype}, {lanes})")


@register_model(Vector)
class VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        piece = ir.VectorType(manager.lookup(vector.dtype).get_value_type(), vector.lanes)
        super().__init__(manager, vector, ir.ArrayType(piece, len(vector.starts)))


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


@intrinsic(prefer_literal=True)
def count_up(_: Any, job: Any, field: Any) -> Any:
    """Add 1 to a job's field atomically, and return the value before."""
    offset = I64(job.offset(field.literal_value))

    def build(context: Any, builder: Any, _: Any, args: Any) -> Any:
        start = builder.bitcast(args[0], ir.IntType(8).as_pointer())
        return builder.atomic_rmw("add", _address(builder, start, offset, I64), I64(1), "acq_rel")

    return numba.int64(job, field), build


@intrinsic
def prefetch(_: Any, array: Any, offset: Any) -> Any:
    def build(context: Any, builder: Any, _: Any, args: Any) -> None:
        address = _address(builder, args[0], args[1], ir.IntType(8))
        _call(builder, "llvm.prefetch.p0", ir.VoidType(), address, I32(0), I32(3), I32(1))

    return numba.void(array, numba.int64), build


@intrinsic(prefer_literal=True)
def filled(_: Any, value: Any, lanes: Any) -> Any:
    vector = Vector(value, lanes.literal_value)

    def build(context: Any, builder: Any, _: Any, args: Any) -> Any:
        piece = _splat(builder, args[0], vector.lanes)
        return cgutils.pack_array(builder, [piece] * len(vector.starts))

    return vector(value, lanes), build


@intrinsic
def multiply_add(_: Any, total: Any, left: Any, right: Any) -> Any:
    def build(context: Any, builder: Any, _: Any, args: Any) -> Any:
        pieces = zip(*(cgutils.unpack_tuple(builder, vector) for vector in args), strict=True)
        flags = ["contract"]
        sums = [builder.fadd(t, builder.fmul(u, v, flags=flags), flags=flags) for t, u, v in pieces]
        return cgutils.pack_array(builder, sums)

    return total(total, total, total), build


@intrinsic(prefer_literal=True)
def load(_: Any, array: Any, offset: Any, size: Any, lanes: Any) -> Any:
    """Read past a row's end, since NEON has no masked load, but never past `size` elements."""
    vector = Vector(array.dtype, lanes.literal_value)

    def build(context: Any, builder: Any, _: Any, args: Any) -> Any:
        kind = context.get_value_type(vector).element
        *others, last = _addresses(builder, vector, kind, args[0], args[1])
        result = cgutils.alloca_once(builder, kind)
        fits, mask = _room(builder, vector, builder.sub(args[2], args[1]))
        with builder.if_else(fits, likely=True) as (whole, part):
            with whole:
                builder.store(builder.load(last, align=1), result)
            with part:
                name = f"llvm.masked.load.v{vector.lanes}f{vector.dtype.bitwidth}.p0"
                builder.store(_call(builder, name, kind, last, I32(1), mask(), kind(None)), result)
        pieces = [builder.load(address, align=1) for address in others]
        return cgutils.pack_array(builder, [*pieces, builder.load(result)])

    return vector(array, numba.int64, numba.int64, lanes), build


@intrinsic
def store(_: Any, array: Any, offset: Any, count: Any, vector: Any) -> Any:
    """Write the first `count` lanes."""

    def build(context: Any, builder: Any, _: Any, args: Any) -> None:
        *pieces, piece = cgutils.unpack_tuple(builder, args[3])
        *others, last = _addresses(builder, vector, piece.type, args[0], args[1])
        for value, address in zip(pieces, others, strict=True):
            builder.store(value, address, align=1)
        fits, mask = _room(builder, vector, args[2])
        with builder.if_else(fits) as (whole, part):
            with whole:
                builder.store(piece, last, align=1)
            with part:
                name = f"llvm.masked.store.v{vector.lanes}f{vector.dtype.bitwidth}.p0"
                _call(builder, name, ir.VoidType(), piece, last, I32(1), mask())

    return numba.void(array, numba.int64, numba.int64, vector), build


def _addresses(builder: Any, vector: Vector, kind: Any, array: Any, offset: Any) -> list[Any]:
    return [_address(builder, array, builder.add(offset, I64(at)), kind) for at in vector.starts]


def _room(builder: Any, vector: Vector, count: Any) -> tuple[Any, Any]:
    """Whether the last piece lies within `count` elements, and a way to mask those that do."""
    lanes = range(vector.starts[-1], vector.starts[-1] + vector.lanes)

    def mask() -> Any:
        limit = _splat(builder, builder.trunc(count, I32), vector.lanes)
        return builder.icmp_signed("<", _lanes(lanes), limit)

    return builder.icmp_signed(">=", count, I64(lanes.stop)), mask
