"""Running the graphs of `benchmarks.gpu.families` on PyTorch's own functions."""

from typing import Any

from nnlib.graph import Graph, Node, ops


class GraphInPyTorch:
    def __init__(self, graph: Graph, device: str, training: bool) -> None:
        import torch

        self._torch = torch
        self._graph = graph
        self._training = training
        self._weights: dict[Any, Any] = {}
        for param in graph.params:
            value = torch.tensor(param.value, device=device)
            value = value.contiguous(memory_format=torch.channels_last) if value.ndim == 4 else value
            self._weights[param] = value.requires_grad_(training and param.learned)
        self._cells = {node: self._make_cell(node) for node in graph.nodes if isinstance(node.op, ops.Recurrent)}
        self._projections = {graph.makers[node.present[0]] for node in self._cells}
        self.learned = [value for value in self._weights.values() if value.requires_grad]

    def _make_cell(self, node: Node) -> Any:
        """cuDNN takes the dense layer before the cell too. Its GRU has r before z, and a second bias."""
        torch = self._torch
        sums, kernel = node.present
        x, input_kernel, bias = self._graph.makers[sums].present
        is_lstm = isinstance(node.op, ops.Lstm)
        kind = torch.nn.LSTM if is_lstm else torch.nn.GRU
        cell = kind(x.shape[-1], kernel.shape[1], batch_first=True, device=self._weights[kernel].device)
        cell.requires_grad_(self._training).train(self._training)
        cell.bias_hh_l0.requires_grad_(False).zero_()
        for tensor, own in (input_kernel, cell.weight_ih_l0), (kernel, cell.weight_hh_l0), (bias, cell.bias_ih_l0):
            gates = self._weights[tensor].detach().chunk(4 if is_lstm else 3)
            own.data.copy_(torch.cat(gates if is_lstm else [gates[1], gates[0], gates[2]]))
            self._weights[tensor] = own
        return cell

    def scores(self, x: Any) -> Any:
        """Return what the last node, a softmax, takes."""
        values = self._weights | dict.fromkeys(self._graph.inputs.values(), x)
        *nodes, softmax = self._graph.nodes
        for node in nodes:
            operands = [values[tensor] for tensor in node.present]
            if node in self._cells:
                values.update(zip(node.results, self._run_cell(node, operands[0]), strict=False))
            else:
                values[node.results[0]] = operands[0] if node in self._projections else self._apply(node.op, *operands)
        return values[softmax.present[0]]

    def _run_cell(self, node: Node, x: Any) -> tuple[Any, Any]:
        assert isinstance(node.op, ops.Recurrent)
        y, _ = self._cells[node](x.flip(1) if node.op.backwards else x)
        return y.flip(1) if node.op.backwards else y, y[:, -1]

    def _apply(self, op: Any, x: Any, *others: Any) -> Any:
        torch = self._torch
        functional = self._torch.nn.functional
        match op:
            case ops.Conv() | ops.ConvTranspose() | ops.Pool() | ops.BatchNorm():
                return self._apply_to_maps(op, x.permute(0, 3, 1, 2), *others).permute(0, 2, 3, 1)
            case ops.Dense():
                return functional.linear(x, *others)
            case ops.LayerNorm():
                return functional.layer_norm(x, x.shape[-1:], *others, eps=op.epsilon)
            case ops.GlobalAvgPool():
                return x.mean(tuple(range(1, x.ndim - 1)), keepdim=op.keepdims)
            case ops.Attention():
                heads = (each.unflatten(-1, (op.heads, -1)).transpose(1, 2) for each in (x, *others))
                return functional.scaled_dot_product_attention(*heads).transpose(1, 2).flatten(2)
            case ops.Concat():
                return torch.cat((x, *others), -1)
            case ops.Flatten():
                return x.flatten(1)
            case _:
                return (getattr(functional, op.name, None) or getattr(torch, op.name))(x, *others)

    def _apply_to_maps(self, op: Any, x: Any, *weights: Any) -> Any:
        functional = self._torch.nn.functional
        match op:
            case ops.Conv():
                return functional.conv2d(x, *weights, op.stride, op.padding, groups=op.groups)
            case ops.ConvTranspose():
                return functional.conv_transpose2d(x, *weights, stride=op.stride)
            case ops.BatchNorm():
                return functional.batch_norm(x, *weights, training=self._training, eps=op.epsilon)
            case _:
                return getattr(functional, f"{op.name}2d")(x, op.window, op.stride)
