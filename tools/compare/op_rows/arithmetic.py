"""Elementwise arithmetic, comparisons and logic."""

from collections.abc import Callable
from typing import Any

import torch
from op_table import Draw, Result, row

Values = Callable[[list[int]], torch.Tensor]


def positive(shape: list[int]) -> torch.Tensor:
    return torch.rand(shape) * 2 + 0.5


def quarters(shape: list[int]) -> torch.Tensor:
    """They are exact in every type, and often tie."""
    return (torch.randn(shape) * 8).round() / 4


def special(shape: list[int]) -> torch.Tensor:
    return torch.tensor([0, -0.0, 1, -2, torch.inf, -torch.inf, torch.nan])[torch.randint(0, 7, shape)]


def operands(d: Draw, floats: Values | None, integers: bool, assigns: bool = False) -> list[torch.Tensor]:
    """Two that broadcast, and if the op assigns, to the shape of the first."""
    shape = d.shape(0)
    left = [size if assigns or d.chance(0.8) else 1 for size in shape]
    right = [d.choice([size, size, 1]) for size in shape[d.randint(0, 1) :]]
    if floats and not (integers and d.chance(0.4)):
        return [floats(left), floats(right)]
    x = d.integers(left)
    return [x, d.integers(right, x.dtype)]


def add_binary(op: str, floats: Values | None, integers: bool = True, numbers: bool = True) -> None:
    name = op.removesuffix("_assign")

    @row(op)
    def _(d: Draw) -> Result:
        left, right = operands(d, floats, integers, op != name)
        if name in ("floor_divide", "remainder"):  # PyTorch traps on the lowest integer over -1
            right = right.masked_fill((right == 0) | (right == -1), 3)
        if name == "pow":
            right = torch.randn(right.shape) if right.is_floating_point() else right & 63
        x = d.data("x", left)
        other: Any = d.set("other", right.flatten()[0].item()) if numbers and d.chance(0.3) else d.data("other", right)
        if name == "floor_divide" and x.is_floating_point():
            return torch.div(x, other, rounding_mode="floor")
        return getattr(torch, name)(x, other)


for op in ("add", "subtract", "multiply", "add_assign", "subtract_assign", "multiply_assign"):
    add_binary(op, torch.randn)
add_binary("divide", positive, integers=False)
add_binary("divide_assign", positive, integers=False)
add_binary("pow", positive)
for op in ("floor_divide", "remainder"):
    add_binary(op, quarters)
for op in ("gt", "ge", "lt", "le", "eq", "ne"):
    add_binary(op, special)
for op in ("bitwise_and", "bitwise_or", "bitwise_xor"):
    add_binary(op, None)
for op in ("maximum", "minimum"):
    add_binary(op, quarters, numbers=False)
for op in ("logical_and", "logical_or", "logical_xor"):
    add_binary(op, special, numbers=False)


def add_unary(op: str, floats: Values, integers: bool = False) -> None:
    @row(op)
    def _(d: Draw) -> Result:
        return getattr(torch, op)(d.data("x", (d.integers if integers and d.chance(0.3) else floats)(d.shape(0))))


for op in ("logical_not", "isnan", "isinf", "isfinite"):
    add_unary(op, special, integers=True)
for op in ("abs", "sign", "floor", "ceil", "round"):
    add_unary(op, quarters, integers=True)
for op in ("exp", "expm1", "erf"):
    add_unary(op, torch.randn)
for op in ("sin", "cos"):
    add_unary(op, lambda shape: torch.randn(shape) * 30)
for op in ("log", "log1p", "sqrt", "rsqrt"):
    add_unary(op, positive)


@row("bitwise_not")
def _(d: Draw) -> Result:
    x = d.integers(d.shape())
    return ~d.data("x", x.bool() if x.dtype == torch.uint8 else x)


@row("clamp")
def _(d: Draw) -> Result:
    x = d.data("x", (d.integers if d.chance(0.3) else quarters)(d.shape()))
    y = x.clamp(d.set("min", d.choice([None, 0, 1])), d.set("max", d.randint(2, 5)))
    return x.where(y == x, y)  # PyTorch's versions differ on whether the gradient passes on a bound


@row("where")
def _(d: Draw) -> Result:
    left, right = operands(d, torch.randn, integers=True)
    mask = d.data("mask", torch.rand(d.choice([left, right]).shape) < 0.5)
    return torch.where(mask, d.data("x", left), d.data("other", right))
