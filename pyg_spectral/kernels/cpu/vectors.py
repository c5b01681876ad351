"""Pointers and SIMD vectors for Numba, whose own loops do not keep a row's sums in registers.

A vector is a few equal pieces, and its content may be shorter than they are together. `load` and
`store` then let the last piece reach beyond the content, which takes a check and a mask.
`load_span` and `store_span` need neither, since they let pieces overlap in the content's middle.
"""

from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import intrinsic, models, register_model

I32, I64 = ir.IntType(32), ir.IntType(64)
PIECE = 16  # lanes in a piece, unless the caller chooses
_CACHE_LINE_BITS = 512


class Vector(numba.types.Type):
    def __init__(self, dtype: Any, lanes: int, piece: int = PIECE) -> None:
        self.dtype, self.lanes, self.starts = dtype, min(lanes, piece), range(0, lanes, piece)
        super().__init__(f"Vector({dtype}, {lanes}, {self.lanes})")


@register_model(Vector)
class VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        piece = ir.VectorType(manager.lookup(vector.dtype).get_value_type(), vector.lanes)
        super().__init__(manager, vector, ir.ArrayType(piece, len(vector.starts)))


def widest_piece(dtype: Any) -> int:
    """The lanes in a register of the processor that Numba compiles for, or in two of NEON's."""
    features = cpu_target.target_context.codegen().magic_tuple()[2].split(",")
    return (512 if "+avx512f" in features else 256) // dtype.bitwidth


def _lanes(numbers: Any) -> Any:
    return ir.Constant(ir.VectorType(I32, len(numbers)), list(numbers))


def _splat(builder: Any, value: Any, lanes: int) -> Any:
    one = builder.insert_element(ir.Constant(ir.VectorType(value.type, 1), None), value, I32(0))
    return builder.shuffle_vector(one, one, _lanes([0] * lanes))


def _filled(builder: Any, vector: Vector, value: Any) -> Any:
    return cgutils.pack_array(builder, [_splat(builder, value, vector.lanes)] * len(vector.starts))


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
        _prefetch(builder, *args)

    return numba.void(array, numba.int64), build


def _prefetch(builder: Any, array: Any, offset: Any) -> None:
    address = _address(builder, array, offset, ir.IntType(8))
    _call(builder, "llvm.prefetch.p0", ir.VoidType(), address, I32(0), I32(3), I32(1))


@intrinsic
def keep_rolled(_: Any) -> Any:
    """Stop LLVM from unrolling the enclosing loop, which it never does around inline assembly."""

    def build(context: Any, builder: Any, *_: Any) -> None:
        builder.asm(ir.FunctionType(ir.VoidType(), []), "", "", [], side_effect=True)

    return numba.void(), build


@intrinsic(prefer_literal=True)
def filled(_: Any, value: Any, lanes: Any) -> Any:
    vector = Vector(value, lanes.literal_value)

    def build(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return _filled(builder, vector, args[0])

    return vector(value, lanes), build


@intrinsic(prefer_literal=True)
def zeros(_: Any, dtype: Any, piece: Any, pieces: Any) -> Any:
    vector = Vector(dtype.dtype, piece.literal_value * pieces.literal_value, piece.literal_value)
    return vector(dtype, piece, pieces), lambda context, *_: context.get_constant_null(vector)


@intrinsic
def multiply_add(_: Any, total: Any, left: Any, right: Any) -> Any:
    def build(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return _multiply_add(builder, *args)

    return total(total, total, total), build


@intrinsic
def add_scaled(_: Any, total: Any, number: Any, vector: Any) -> Any:
    """`total + number · vector`."""

    def build(context: Any, builder: Any, _: Any, args: Any) -> Any:
        factors = _filled(builder, total, args[1])
        return _multiply_add(builder, args[0], factors, args[2])

    return total(total, total.dtype, total), build


def _multiply_add(builder: Any, *vectors: Any) -> Any:
    pieces = zip(*(cgutils.unpack_tuple(builder, vector) for vector in vectors), strict=True)
    flags = ["contract"]
    sums = [builder.fadd(t, builder.fmul(u, v, flags=flags), flags=flags) for t, u, v in pieces]
    return cgutils.pack_array(builder, sums)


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


@intrinsic
def load_span(_: Any, address: Any, offset: Any, count: Any, like: Any) -> Any:
    """Read exactly `count` elements, which must fill at least half of the pieces, rounded up."""

    def build(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return _load_span(builder, *args)

    return like(numba.int64, numba.int64, numba.int64, like), build


@intrinsic
def load_factors(_: Any, address: Any, size: Any, offset: Any, count: Any, like: Any) -> Any:
    """A span of an array of `size` factors. A single one fills all lanes, and none means 1."""

    def build(context: Any, builder: Any, _: Any, args: Any) -> Any:
        address, size, offset, count, vector = args
        one = context.get_constant(like.dtype, 1)
        result = cgutils.alloca_once_value(builder, _filled(builder, like, one))
        with builder.if_then(builder.icmp_signed("==", size, I64(1))):
            factor = builder.load(_element(builder, address, I64(0), vector))
            builder.store(_filled(builder, like, factor), result)
        with builder.if_then(builder.icmp_signed(">", size, I64(1))):
            builder.store(_load_span(builder, address, offset, count, vector), result)
        return builder.load(result)

    return like(numba.int64, numba.int64, numba.int64, numba.int64, like), build


@intrinsic
def store_span(_: Any, address: Any, offset: Any, count: Any, vector: Any) -> Any:
    """Write what `load_span` reads. Lanes that overlap must hold equal values."""

    def build(context: Any, builder: Any, _: Any, args: Any) -> None:
        pieces = cgutils.unpack_tuple(builder, args[3])
        for piece, place in zip(pieces, _span(builder, *args), strict=True):
            builder.store(piece, place, align=1)

    return numba.void(numba.int64, numba.int64, numba.int64, vector), build


@intrinsic
def prefetch_span(_: Any, address: Any, offset: Any, count: Any, like: Any) -> Any:
    """Fetch each cache line that `load_span` reads, wherever in a line the span begins."""
    lanes = like.starts.stop

    def build(context: Any, builder: Any, _: Any, args: Any) -> None:
        first = _element(builder, args[0], args[1], args[3])
        for at in range(0, lanes, _CACHE_LINE_BITS // like.dtype.bitwidth):
            _prefetch(builder, first, I64(at))
        if lanes > 1:
            _prefetch(builder, first, builder.sub(args[2], I64(1)))

    return numba.void(numba.int64, numba.int64, numba.int64, like), build


def _element(builder: Any, address: Any, offset: Any, vector: Any) -> Any:
    array = builder.inttoptr(address, vector.type.element.element.as_pointer())
    return builder.gep(array, [offset])


def _span(builder: Any, address: Any, offset: Any, count: Any, vector: Any) -> list[Any]:
    """Where each piece lies: the first half from the span's start on, the rest up to its end."""
    first, piece = _element(builder, address, offset, vector), vector.type.element
    pieces, end = vector.type.count, builder.gep(first, [count])
    places = [(first, n) if 2 * n < pieces else (end, n - pieces) for n in range(pieces)]
    return [_address(builder, base, I64(n * piece.count), piece) for base, n in places]


def _load_span(builder: Any, *span: Any) -> Any:
    return cgutils.pack_array(builder, [builder.load(at, align=1) for at in _span(builder, *span)])


def _addresses(builder: Any, vector: Vector, kind: Any, array: Any, offset: Any) -> list[Any]:
    return [_address(builder, array, builder.add(offset, I64(at)), kind) for at in vector.starts]


def _room(builder: Any, vector: Vector, count: Any) -> tuple[Any, Any]:
    """Whether the last piece lies within `count` elements, and a way to mask those that do."""
    lanes = range(vector.starts[-1], vector.starts[-1] + vector.lanes)

    def mask() -> Any:
        limit = _splat(builder, builder.trunc(count, I32), vector.lanes)
        return builder.icmp_signed("<", _lanes(lanes), limit)

    return builder.icmp_signed(">=", count, I64(lanes.stop)), mask
