"""Writing an ONNX graph with NumPy's notation. An operation on a `Tensor` adds a node."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

OPSET = 21
IR_VERSION = 10
ML_DOMAIN = "ai.onnx.ml"
TEXT = np.dtype(object)
FLOAT32_TINY, FLOAT32_EPS = 2.0**-126, 2.0**-23
# The values in the largest tensor of a block of rows. More take memory, and fewer take more calls.
VALUES_PER_BLOCK = 2**19


def element_type(dtype: Any) -> int:
    """Return ONNX's number for a NumPy dtype."""
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


class Tensor:
    """A value of a graph. An operand that is no tensor becomes a constant of this one's dtype."""

    __array_ufunc__ = None  # an array on the left then leaves the operation to this class

    def __init__(self, graph: "Graph", name: str, dtype: Any) -> None:
        self.graph = graph
        self.name = name
        self.dtype = np.dtype(dtype)

    def like(self, value: Any) -> "Tensor":
        """Return a tensor as it is, and anything else as a constant of this dtype."""
        return value if isinstance(value, Tensor) else self.graph.constant(value, self.dtype)

    def apply(self, operator: str, *others: Any, dtype: Any = None, **attributes: Any) -> "Tensor":
        """Return the output of an operator whose first input is this tensor."""
        inputs = [self, *map(self.like, others)]
        result_dtype = self.dtype if dtype is None else dtype
        return self.graph.node(operator, inputs, [result_dtype], **attributes)[0]

    def arithmetic(self, operator: str, other: Any) -> "Tensor":
        """Apply Add, Sub, Mul or Div.

        onnxruntime drops such a node if its constant is one number that, rounded to float32, would
        change nothing. The forms for that case give the same bits, and it leaves them alone.
        """
        is_sum = operator in ("Add", "Sub")
        if self.dtype == np.float64 and not isinstance(other, Tensor) and np.size(other) == 1:
            value = np.asarray(other, float)
            if is_sum and 0 < abs(value.item()) < FLOAT32_TINY:
                return self.apply("Sum", value if operator == "Add" else -value)
            if not is_sum and 0 < abs(value.item() - 1) < FLOAT32_EPS:
                return (-self).apply(operator, -value)
        return self.apply(operator, other)

    def __add__(self, other: Any) -> "Tensor":
        return self.arithmetic("Add", other)

    def __sub__(self, other: Any) -> "Tensor":
        return self.arithmetic("Sub", other)

    def __mul__(self, other: Any) -> "Tensor":
        return self.arithmetic("Mul", other)

    def __truediv__(self, other: Any) -> "Tensor":
        return self.arithmetic("Div", other)

    __radd__ = __add__
    __rmul__ = __mul__

    def __rsub__(self, other: Any) -> "Tensor":
        return self.like(other) - self

    def __rtruediv__(self, other: Any) -> "Tensor":
        return self.like(other) / self

    def __matmul__(self, other: Any) -> "Tensor":
        # onnxruntime would fold a constant factor beside a MatMul into an attribute of float32.
        return self.apply("Gemm", other)

    def __neg__(self) -> "Tensor":
        return self.apply("Neg")

    def __abs__(self) -> "Tensor":
        return self.apply("Abs")

    def __gt__(self, other: Any) -> "Tensor":
        return self.apply("Greater", other, dtype=bool)

    def __lt__(self, other: Any) -> "Tensor":
        return self.apply("Less", other, dtype=bool)

    def __invert__(self) -> "Tensor":
        return self.apply("Not")

    def __and__(self, other: Any) -> "Tensor":
        return self.apply("And", other)

    def __or__(self, other: Any) -> "Tensor":
        return self.apply("Or", other)

    def equals(self, other: Any) -> "Tensor":
        return self.apply("Equal", other, dtype=bool)

    def is_nan(self) -> "Tensor":
        return self.apply("IsNaN", dtype=bool)

    def astype(self, dtype: Any) -> "Tensor":
        if self.dtype == dtype:
            return self
        return self.apply("Cast", dtype=dtype, to=element_type(dtype))

    def take(self, indices: Any, axis: int) -> "Tensor":
        return self.apply("Gather", self.graph.integers(indices), axis=axis)

    def expand_dims(self, axis: int) -> "Tensor":
        return self.apply("Unsqueeze", self.graph.integers([axis]))

    def reshape(self, *shape: int) -> "Tensor":
        return self.apply("Reshape", self.graph.integers(shape))

    def as_matrix(self) -> "Tensor":
        """Return a vector as a column, and a matrix as it is."""
        return self.apply("Flatten", axis=1)

    def transpose(self, *axes: int) -> "Tensor":
        return self.apply("Transpose", perm=axes)

    def reduce(self, operator: str, axis: int, keepdims: bool = False) -> "Tensor":
        return self.apply(operator, self.graph.integers([axis]), keepdims=int(keepdims))

    def sum(self, axis: int, keepdims: bool = False) -> "Tensor":
        return self.reduce("ReduceSum", axis, keepdims)

    def max(self, axis: int, keepdims: bool = False) -> "Tensor":
        return self.reduce("ReduceMax", axis, keepdims)

    def cumsum(self, axis: int) -> "Tensor":
        return self.apply("CumSum", self.graph.integers(axis))

    def argmax(self) -> "Tensor":
        """Return the column of each row's greatest value. Ties go to the first."""
        return self.apply("ArgMax", dtype=np.int64, axis=1, keepdims=0)

    def smallest(self, k: int) -> list["Tensor"]:
        """Return each row's k least values in order, and their columns. Ties go to the first."""
        inputs = [self, self.graph.integers([k])]
        return self.graph.node("TopK", inputs, [self.dtype, np.int64], axis=1, largest=0)


def _attribute(name: str, value: Any) -> onnx.AttributeProto:
    if isinstance(value, list):  # of integers. `make_attribute` would look at each one's type.
        return onnx.AttributeProto(name=name, type=onnx.AttributeProto.INTS, ints=value)
    is_array = isinstance(value, np.ndarray)
    return helper.make_attribute(name, numpy_helper.from_array(value) if is_array else value)


def value_info(tensor: Tensor, shape: Sequence[Any] | None = None) -> onnx.ValueInfoProto:
    """Return the declaration of an input or an output."""
    return helper.make_tensor_value_info(tensor.name, element_type(tensor.dtype), shape)


def _needed_nodes(nodes: list[onnx.NodeProto], needed: set[str]) -> list[onnx.NodeProto]:
    """Return the nodes that the `needed` names depend on, and add all that they read to those."""
    kept = []
    for node in reversed(nodes):
        if needed.isdisjoint(node.output):
            continue
        kept.append(node)
        needed.update(node.input)
        for attribute in node.attribute:
            if attribute.type == onnx.AttributeProto.GRAPH:
                needed.update(output.name for output in attribute.g.output)
                _needed_nodes(list(attribute.g.node), needed)  # a body reads outer values too
    return kept[::-1]


class Graph:
    """The inputs, the constants and the nodes, in the order in which they were added."""

    def __init__(self) -> None:
        self.inputs: list[onnx.ValueInfoProto] = []
        self.constants: list[onnx.TensorProto] = []
        self.nodes: list[onnx.NodeProto] = []
        self.opsets = {"": OPSET, ML_DOMAIN: 4}
        self.values_per_row = 0  # that the loops over blocks go through: a measure of their work
        self._input_names: set[str] = set()
        self._numbers = itertools.count()

    def free_name(self, name: str) -> str:
        """Return the name, with underscores after it if an input has it."""
        while name in self._input_names:
            name += "_"
        return name

    def new_name(self, stem: str) -> str:
        """Return a name that no other value has. The inputs must have been added."""
        return self.free_name(f"{stem}_{next(self._numbers)}")

    def input(self, name: str, dtype: Any, shape: Sequence[Any]) -> Tensor:
        tensor = Tensor(self, name, dtype)
        self._input_names.add(name)
        self.inputs.append(value_info(tensor, shape))
        return tensor

    def constant(self, value: Any, dtype: Any = None) -> Tensor:
        array = np.asarray(value, dtype)
        tensor = Tensor(self, self.new_name("constant"), array.dtype)
        self.constants.append(numpy_helper.from_array(array, tensor.name))
        return tensor

    def integers(self, value: Any) -> Tensor:
        """Return a tensor as it is, and anything else as a constant of int64."""
        return value if isinstance(value, Tensor) else self.constant(value, np.int64)

    def node(
        self,
        operator: str,
        inputs: Iterable[Tensor],
        dtypes: Sequence[Any],
        domain: str = "",
        **attributes: Any,
    ) -> list[Tensor]:
        """Add a node, and return its outputs, which have these dtypes."""
        outputs = [Tensor(self, self.new_name(operator), dtype) for dtype in dtypes]
        node = helper.make_node(
            operator,
            [tensor.name for tensor in inputs],
            [tensor.name for tensor in outputs],
            name=outputs[0].name,
            domain=domain,
        )
        node.attribute.extend(_attribute(name, value) for name, value in attributes.items())
        self.nodes.append(node)
        return outputs

    def named(self, tensor: Tensor, name: str) -> Tensor:
        """Return the tensor under the name of an output."""
        output = Tensor(self, self.free_name(name), tensor.dtype)
        self.nodes.append(helper.make_node("Identity", [tensor.name], [output.name]))
        return output

    def unless(self, is_bad: Tensor, message: str, tensor: Tensor) -> Tensor:
        """Return the tensor, but make the run fail if any value of the matrix `is_bad` is true.

        ONNX has no assertion. An index out of range fails, and the error gives the node's name.
        """
        n_bad = is_bad.astype(np.int64).sum(axis=1).sum(axis=0)
        checked = tensor.expand_dims(0).take(n_bad, axis=0)
        self.nodes[-1].name = f"{message} ({checked.name})"
        return checked

    def _body(self, function: Callable[..., list[Tensor]], *dtypes: Any) -> onnx.GraphProto:
        """Return a function of tensors of these dtypes, as the body of a loop."""
        inputs = [Tensor(self, self.new_name("argument"), dtype) for dtype in dtypes]
        outer_nodes, self.nodes = self.nodes, []
        outputs = [tensor.apply("Identity") for tensor in function(*inputs)]
        nodes = _needed_nodes(self.nodes, {tensor.name for tensor in outputs})
        self.nodes = outer_nodes
        declared_inputs = [value_info(tensor) for tensor in inputs]
        declared_outputs = [value_info(tensor) for tensor in outputs]
        return helper.make_graph(nodes, self.new_name("body"), declared_inputs, declared_outputs)

    def fold(self, step: Callable[..., Tensor], total: Tensor, *items: Tensor) -> Tensor:
        """Return the last `total = step(total, *item)`, along the first axis of the items."""
        inputs = [total, *items]
        body = self._body(lambda *args: [step(*args)], *(tensor.dtype for tensor in inputs))
        return self.node("Scan", inputs, [total.dtype], body=body, num_scan_inputs=len(items))[0]

    def by_blocks(
        self, function: Callable[[Tensor], Tensor], X: Tensor, values_per_row: int
    ) -> Tensor:
        """Return `function(X)`, a matrix of float64, by blocks of rows so as to bound the memory.

        A loop's outputs must be of one shape, so the last row is repeated to fill the last block.
        """
        self.values_per_row += values_per_row
        max_size = max(1, VALUES_PER_BLOCK // max(1, values_per_row))
        n_rows = X.apply("Shape", dtype=np.int64).take(0, axis=0)
        n_blocks = n_rows / max_size + 1
        size = (n_rows + n_blocks - 1) / n_blocks

        def of_block(start: Tensor) -> list[Tensor]:
            rows = start.apply("Range", start + size, 1).apply("Min", n_rows - 1)
            return [function(X.take(rows, axis=0))]

        # skl2onnx orders nodes by their inputs alone, so these must follow all that the body reads.
        starts = self.integers(0).apply("Range", n_blocks, 1) * size
        body = self._body(of_block, np.int64)
        (stacked,) = self.node("Scan", [starts], [float], body=body, num_scan_inputs=1)
        joined = stacked.apply("Flatten", axis=2)
        return joined.apply("Slice", self.integers([0]), n_rows.expand_dims(0))

    def model(self, name: str, outputs: list[onnx.ValueInfoProto]) -> onnx.ModelProto:
        """Return the model that has these outputs, without the nodes that they do not need."""
        needed = {output.name for output in outputs}
        opsets = [helper.make_opsetid(domain, version) for domain, version in self.opsets.items()]
        model = onnx.ModelProto(ir_version=IR_VERSION, opset_import=opsets)
        model.graph.name = name
        model.graph.node.extend(_needed_nodes(self.nodes, needed))
        model.graph.initializer.extend(each for each in self.constants if each.name in needed)
        model.graph.input.extend(self.inputs)
        model.graph.output.extend(outputs)
        return model
