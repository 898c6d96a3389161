"""From a function of torch to a graph, through the operators that torch's own tracer records."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gym_encrypt.acting.shares.graph import Graph, Values
from gym_encrypt.extras import require

SUPPORTED = (
    "linear, convolution, batch norm, average and max pooling, flatten, concatenation, ReLU, leaky ReLU, "
    "tanh, hardtanh and square"
)
_REARRANGING = frozenset(
    [
        "alias",
        "clone",
        "detach",
        "expand",
        "permute",
        "select",
        "slice",
        "split",
        "split_with_sizes",
        "squeeze",
        "t",
        "transpose",
        "unsqueeze",
    ]
)


def trace(
    function: Callable[..., Any], examples: Sequence[Any], inputs: Sequence[Values], graph: Graph
) -> Values:
    """Add what ``function`` does to ``graph``. ``inputs`` stand for the tensors in ``examples``."""
    torch = require("torch", "distill")
    make_fx = require("torch.fx.experimental.proxy_tensor", "distill").make_fx
    try:
        with torch.no_grad():
            traced = make_fx(function, record_module_stack=False)(*examples)
    except RuntimeError as error:
        raise ValueError(
            f"The network cannot be traced, as when its steps depend on the data. torch says: {error}"
        ) from error
    nodes = list(traced.graph.nodes)
    known: dict[Any, Any] = dict(zip(nodes, inputs, strict=False))
    translator = _Translator(torch, graph)

    # Only what the result depends on is looked at, so a critic or a log-probability does no harm.
    def value_of(node: Any) -> Any:
        if node not in known:
            arguments, keywords = torch.fx.node.map_arg((node.args, node.kwargs), value_of)
            if node.op == "get_attr":
                known[node] = getattr(traced, node.target)
            else:
                known[node] = translator.call(node.target, arguments, keywords)
        return known[node]

    result = value_of(nodes[-1].args[0])
    return result if isinstance(result, Values) else Values.constant(translator.numbers(result))


def _refuse(what: str) -> ValueError:
    return ValueError(
        f"The network uses {what}, which cannot be exported. The layers that can are {SUPPORTED}."
    )


def _for_each_axis(value: Sequence[int], axes: int) -> list[int]:
    return list(value) * (axes // len(value))


class _Translator:
    """Each method that starts with ``op_`` is one of torch's operators, with its arguments, on ``Values``."""

    def __init__(self, torch: Any, graph: Graph) -> None:
        self._torch = torch
        self._graph = graph

    def numbers(self, value: Any) -> Any:
        """Tensors as arrays of floats, and anything else as it is."""
        if isinstance(value, list):
            return [self.numbers(item) for item in value]
        return value.detach().cpu().double().numpy() if isinstance(value, self._torch.Tensor) else value

    def call(self, operator: Any, arguments: Sequence[Any], keywords: dict[str, Any]) -> Any:
        """Apply an operator. On constants torch does that itself."""
        name = operator.__name__.partition(".")[0].strip("_")
        flat = [item for each in arguments for item in (each if isinstance(each, list) else [each])]
        if name == "getitem" or not any(isinstance(item, Values) for item in flat):
            return operator(*arguments, **keywords)
        if name in _REARRANGING:
            parts = [
                operator(self._torch.tensor(array), *arguments[1:], **keywords) for array in arguments[0]
            ]
            if isinstance(parts[0], list):
                return [Values(*(part.numpy() for part in piece)) for piece in zip(*parts, strict=True)]
            return Values(*(part.numpy() for part in parts))
        method = getattr(self, f"op_{name}", None)
        if method is None:
            raise _refuse(name.removeprefix("native_"))
        return method(*map(self.numbers, arguments), **keywords)

    def op_view(self, x: Values, shape: Sequence[int]) -> Values:
        return x.rearranged(lambda array: array.reshape(shape))

    op_unsafe_view = op_view

    def op_to_copy(self, x: Values, dtype: Any = None, **placement: Any) -> Values:
        if dtype is not None and not dtype.is_floating_point:
            raise _refuse(f"a cast to {dtype}")
        return x

    def op_cat(self, parts: Sequence[Any], dim: int = 0) -> Values:
        values = [part if isinstance(part, Values) else Values.constant(part) for part in parts]
        return Values(*(np.concatenate(arrays, dim) for arrays in zip(*values, strict=True)))

    def op_add(self, a: Any, b: Any, alpha: float = 1) -> Values:
        if not isinstance(a, Values):
            return self.op_add(b.affine(alpha), a)
        if isinstance(b, Values):
            raise _refuse("add or sub between two branches, as in a residual connection")
        return a.affine(term=alpha * b)

    def op_sub(self, a: Any, b: Any, alpha: float = 1) -> Values:
        return self.op_add(a, b, -alpha)

    def op_rsub(self, a: Any, b: Any, alpha: float = 1) -> Values:
        return self.op_add(b, a, -alpha)

    def op_neg(self, x: Values) -> Values:
        return x.affine(-1)

    def op_mul(self, a: Any, b: Any) -> Values:
        if not isinstance(a, Values):
            return self.op_mul(b, a)
        if not isinstance(b, Values):
            return a.affine(b)
        if not all(map(np.array_equal, a, b)):
            raise _refuse("mul between two branches")
        return self._graph.activate(a, "square")

    def op_div(self, a: Any, b: Any, rounding_mode: str | None = None) -> Values:
        if isinstance(b, Values) or rounding_mode:
            raise _refuse("div by a value of the network, or with rounding")
        return self.op_mul(a, 1 / b)

    def op_pow(self, x: Any, exponent: Any) -> Values:
        if not isinstance(exponent, int | float) or exponent != 2:
            raise _refuse("pow with an exponent other than 2")
        return self._graph.activate(x, "square")

    def op_mm(self, x: Any, matrix: Any) -> Values:
        if isinstance(matrix, Values):
            raise _refuse("mm with a value of the network as the matrix")
        return self._graph.linear(x, matrix)

    def op_addmm(self, bias: Any, x: Any, matrix: Any, beta: float = 1, alpha: float = 1) -> Values:
        return self.op_add(self.op_mm(x, matrix).affine(alpha), bias, beta)

    def op_convolution(
        self,
        x: Values,
        weight: Any,
        bias: Any,
        stride: list[int],
        padding: list[int],
        dilation: list[int],
        transposed: bool,
        output_padding: list[int],
        groups: int,
    ) -> Values:
        if transposed or groups != 1 or isinstance(weight, Values):
            raise _refuse("a transposed or grouped convolution")
        axes = weight.ndim - 2
        windows = x.windows(
            weight.shape[2:], *(_for_each_axis(each, axes) for each in (stride, padding, dilation))
        )
        places = windows.cells.shape[2 : 2 + axes]
        patches = windows.rearranged(lambda array: np.moveaxis(array, 1, 1 + axes).reshape(1, *places, -1))
        outputs = self._graph.linear(patches, weight.reshape(len(weight), -1).T, 0 if bias is None else bias)
        return outputs.rearranged(lambda array: np.moveaxis(array, -1, 1))

    def op_constant_pad_nd(self, x: Values, pad: list[int], value: float = 0) -> Values:
        if min(pad) < 0:
            raise _refuse("negative padding")
        margins = [(0, 0)] * (x.cells.ndim - len(pad) // 2) + np.reshape(pad, (-1, 2))[::-1].tolist()
        return x.affine(term=-value).rearranged(lambda array: np.pad(array, margins)).affine(term=value)

    def op_native_batch_norm(
        self,
        x: Values,
        weight: Any,
        bias: Any,
        mean: Any,
        variance: Any,
        training: bool,
        _: float,
        eps: float,
    ) -> list[Values]:
        if training:
            raise _refuse("batch norm without running statistics")
        factor = (1 if weight is None else weight) / np.sqrt(variance + eps)
        term = (0 if bias is None else bias) - mean * factor
        shape = -1, *[1] * (x.cells.ndim - 2)
        return [x.affine(factor.reshape(shape), term.reshape(shape))]

    def _windows(
        self, x: Values, size: list[int], stride: list[int], padding: list[int], gaps: list[int]
    ) -> Values:
        settings = (_for_each_axis(each, 2) for each in (size, stride or size, padding, gaps))
        return self._graph.settle(x).windows(*settings)

    def op_avg_pool2d(
        self,
        x: Values,
        size: list[int],
        stride: Any = (),
        padding: Any = (0,),
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> Values:
        if ceil_mode:
            raise _refuse("pooling with ceil_mode")
        windows = self._windows(x, size, stride, padding, [1])
        counted = (windows.cells > 0) | count_include_pad
        return self._graph.pool(windows, "sum", 2).affine(
            1 / (divisor_override or counted.sum(axis=(-2, -1)))
        )

    def op_adaptive_avg_pool2d(self, x: Values, size: list[int]) -> Values:
        window, remainder = np.divmod(x.cells.shape[-2:], size)
        if remainder.any():
            raise _refuse("adaptive pooling with windows of unequal size")
        return self.op_avg_pool2d(x, window.tolist())

    def op_mean(self, x: Values, dim: list[int] | None = None, keepdim: bool = False) -> Values:
        if x.cells.ndim != 4 or sorted(axis % 4 for axis in dim or ()) != [2, 3]:
            raise _refuse("mean other than over a picture's rows and columns")
        pooled = self.op_adaptive_avg_pool2d(x, [1, 1])
        return pooled if keepdim else self.op_view(pooled, x.cells.shape[:2])

    def op_max_pool2d_with_indices(
        self,
        x: Values,
        size: list[int],
        stride: Any = (),
        padding: Any = (0,),
        dilation: Any = (1,),
        ceil_mode: bool = False,
    ) -> list[Values]:
        if ceil_mode:
            raise _refuse("pooling with ceil_mode")
        return [self._graph.pool(self._windows(x, size, stride, padding, dilation), "max", 2)]

    def op_relu(self, x: Values) -> Values:
        return self._graph.activate(x, "relu")

    def op_leaky_relu(self, x: Values, negative_slope: float = 0.01) -> Values:
        if abs(negative_slope) > 1:
            raise _refuse("leaky ReLU with a slope beyond 1")
        return self._graph.activate(x, "relu", float(negative_slope))

    def op_tanh(self, x: Values) -> Values:
        return self._graph.activate(x, "tanh")

    def op_hardtanh(self, x: Values, min_val: float = -1, max_val: float = 1) -> Values:
        return self._graph.clip(x, min_val, max_val)
