"""One call of the attention wrapper, built up by the op that it serves."""

from __future__ import annotations

from typing import Any

from icffi.errors import ArgumentTypeError, ArgumentValueError
from icffi.ops.calls import OpCall, pair_of
from icffi.ops.frameworks import E4M3, HALVES, half_name
from icffi.ops.layouts import Shape, broadcast_shape
from icffi.ops.operands import Operand

_ABSENT: tuple[Any, Any] = None, None
_E8M0 = "float8_e8m0fnu"
DENSE, PACKED, PAGED = (
    ("batch", "tokens", "heads", "dim"),
    ("tokens", "heads", "dim"),
    ("pages", "page", "heads", "dim"),
)


class Attention:
    def __init__(self, q: Any, q_axes: tuple[str, ...]) -> None:
        self.call = OpCall()
        self.q = self.call.input("q", q)
        if self.q.dtype not in (*HALVES, E4M3):
            raise ArgumentTypeError(f"takes {', '.join(HALVES)}, {E4M3}; got {self.q.dtype}")
        _check_axes("q", self.q, q_axes)
        tokens, heads, dim = self.q.shape[-3:]
        self.options: dict[str, Any] = {
            "format": self.q.dtype,
            "batch": self.q.shape[0],
            "q_tokens": tokens,
            "longest_q": tokens,
            "heads": heads,
            "dim": dim,
        }
        self.q_rest = self.k_rest = self.v = self.table = self.mask = _ABSENT
        self.q_starts = self.k_starts = self.k_lengths = None
        self.scales: tuple[Any, ...] = _ABSENT * 3

    def set_keys(self, k: Any, v: Any, axes: tuple[str, ...], names: tuple[str, str] = ("k", "v")) -> None:
        self.k, values = self.call.input(names[0], k, self.q), self.call.input(names[1], v, self.q)
        _check_axes(names[0], self.k, axes)
        q_shape, k_shape = self.q.shape, self.k.shape
        if (
            k_shape[:-1] != values.shape[:-1]
            or k_shape[-1] != q_shape[-1]
            or (axes is DENSE and k_shape[0] != q_shape[0])
        ):
            raise ArgumentValueError(
                f"q {q_shape}, {names[0]} {k_shape} and {names[1]} {values.shape} do not match: keys are "
                f"({', '.join(axes)}) with q's dim, and values may differ from them only in dim"
            )
        self.v = values.flat()
        self.options.update(
            k_tokens=k_shape[-3], longest_k=k_shape[-3], kv_heads=k_shape[-2], v_dim=values.shape[-1]
        )

    def set_latent_keys(self, cache: Any, rope: Any, q_rope: Any, v_dim: int) -> None:
        """The values are the cache's first columns. Either rope part may be None."""
        self.k = self.call.input("kv_cache", cache, self.q)
        shape = self.k.shape
        if len(shape) < 3 or shape[2:-1] not in ((), (1,)):
            raise ArgumentValueError(
                f"kv_cache must be (pages, page, dim) or (pages, page, 1, dim), got {shape}"
            )
        self.q_rest, q_tail = self._rest("q", self.q, q_rope)
        self.k_rest, k_tail = self._rest("kv_cache", self.k, rope)
        dim = self.q.shape[-1] + q_tail
        if dim != shape[-1] + k_tail or v_dim > shape[-1]:
            raise ArgumentValueError(
                f"q {self.q.shape} has {dim} columns in all and kv_cache {shape} has {shape[-1] + k_tail}: "
                f"they must agree, and the cache start with v_dim={v_dim} latent ones"
            )
        self.options.update(dim=dim, q_tail=q_tail, k_tail=k_tail, k_tokens=shape[1], kv_heads=1, v_dim=v_dim)

    def _rest(self, name: str, main: Operand, rope: Any) -> tuple[Any, int]:
        if rope is None:
            return _ABSENT, 0
        rest = self.call.input(f"{name}'s rope part", rope, self.q)
        if rest.shape[:-1] != main.shape[:-1]:
            raise ArgumentValueError(
                f"{name}'s parts may differ only in dim, got {main.shape} and {rest.shape}"
            )
        return rest.flat(), rest.shape[-1]

    def set_starts(self, of_q: Any, of_k: Any = None) -> None:
        starts = self.call.input("cu_seqlens_q", of_q)
        count = starts.shape[0] if len(starts.shape) == 1 else 0
        if count < 1:
            raise ArgumentValueError(f"cu_seqlens_q must have shape (batch + 1,), got {starts.shape}")
        self.options["batch"] = count - 1
        self.q_starts = self.call.vector("cu_seqlens_q", of_q, count, "int32", "the sequences' edges")
        self.k_starts = self.call.vector("cu_seqlens_k", of_k, count, "int32", "the sequences' edges")

    def set_pages(self, block_table: Any, lengths: Any) -> None:
        table, batch = self.call.input("block_table", block_table), self.options["batch"]
        if table.dtype != "int32":
            raise ArgumentTypeError(f"block_table must be int32, got {table.dtype}")
        if len(table.shape) != 2 or table.shape[0] != batch:
            raise ArgumentValueError(
                f"block_table must have shape ({batch}, pages of a sequence), got {table.shape}"
            )
        self.table = table.flat()
        self.k_lengths = self.call.vector("cache_seqlens", lengths, batch, "int32", "the sequences")
        pages, page = self.k.shape[:2]
        self.options.update(
            pages=pages, table_width=table.shape[1], longest_k=min(table.shape[1] * page, 2**30)
        )

    def set_mask(self, array: Any) -> None:
        mask = self.call.input("mask", array)
        if mask.dtype != "bool":
            raise ArgumentTypeError(f"mask must be bool, with True where a query attends; got {mask.dtype}")
        shape = self.q.shape[0], self.q.shape[2], self.q.shape[1], self.k.shape[1]
        if broadcast_shape(mask.shape, shape) != shape:
            raise ArgumentValueError(
                f"mask {mask.shape} does not broadcast to (batch, heads, queries, keys) {shape}"
            )
        self.mask = mask.flat(shape)

    def set_scales(self, q: Any, k: Any, v: Any, p_scale: float) -> None:
        names = "q_descale", "k_descale", "v_descale"
        given = [
            None if each is None else self.call.input(name, each)
            for name, each in zip(names, (q, k, v), strict=True)
        ]
        if self.q.dtype != E4M3:
            if any(given):
                raise ArgumentTypeError(f"descales are for {E4M3} operands, got {self.q.dtype}")
            return
        is_mx = any(each and each.dtype == _E8M0 for each in given)
        shapes: list[Shape] = [(self.options["batch"], self.options["kv_heads"])] * 3
        if is_mx:
            *outer, tokens, heads, dim = self.k.shape
            shapes = [(*shape[:-1], (dim + 31) // 32) for shape in (self.q.shape, self.k.shape)]
            shapes.append((*outer, (tokens + 31) // 32, heads, self.options["v_dim"]))
        self.scales = ()
        for name, each, shape in zip(names, given, shapes, strict=True):
            if (each.dtype if each else "float32") != (_E8M0 if is_mx else "float32"):
                raise ArgumentTypeError(
                    f"the descales are float32, or all three {_E8M0}; {name} is {each and each.dtype}"
                )
            if each and each.shape != shape and (is_mx or each.shape):
                raise ArgumentValueError(f"{name} must have shape {shape}, got {each.shape}")
            self.scales += each.flat(shape) if each else _ABSENT
        self.options.update(is_mx=is_mx, p_scale=p_scale)

    def run(self, causal: bool, scale: float | None, return_lse: bool, out_dtype: Any, out: Any) -> Any:
        call, q, options = self.call, self.q, self.options
        default = q.dtype if q.dtype in HALVES else "bfloat16"
        dtype = default if out_dtype is None else half_name(out_dtype)
        out, lse_out = pair_of(out) if return_lse else (out, None)
        result = call.output(out, (*q.shape[:-1], options["v_dim"]), dtype).flat()
        *batch, tokens, heads, _ = q.shape
        lse = (
            call.output(lse_out, (*batch, heads, tokens), "float32", False, "out[1]").flat()
            if return_lse
            else _ABSENT
        )
        options.update(
            out_format=dtype, causal=causal, scale=max(options["dim"], 1) ** -0.5 if scale is None else scale
        )
        operands = *q.flat(), *self.q_rest, *self.k.flat(), *self.k_rest, *self.v
        places = self.q_starts, self.k_starts, self.k_lengths, *self.table, *self.mask
        call.run("attention", "attend", None, options, *operands, *places, *self.scales, *result, *lse)
        return call.finish()


def _check_axes(name: str, operand: Operand, axes: tuple[str, ...]) -> None:
    if len(operand.shape) != len(axes):
        raise ArgumentValueError(f"{name} must be ({', '.join(axes)}), got shape {operand.shape}")
