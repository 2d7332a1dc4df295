"""A network as an ONNX graph with the contract's input and outputs."""

import io
import warnings

import onnx
import torch
from torch import Tensor, nn

from walnut_edge.detect.contract import INPUT, OUTPUTS
from walnut_training.nets.network import STRIDE_PX, Network


class _Uint8Input(nn.Module):
    """Takes uint8 (1, H, W, 3). The division by 255 is folded into the first convolution."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network.fused().cpu()
        next(conv for conv in self.network.modules() if isinstance(conv, nn.Conv2d)).weight.div_(255)

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor]:
        logits, offsets = self.network(image.permute(0, 3, 1, 2).float())
        return logits, offsets


def float_graph(network: Network) -> onnx.ModelProto:
    example = torch.zeros(1, 2 * STRIDE_PX, 3 * STRIDE_PX, 3, dtype=torch.uint8)
    axes = {INPUT: {1: "height", 2: "width"}} | {name: {1: "priors"} for name in OUTPUTS}
    file = io.BytesIO()
    # The tracing exporter is deprecated, but its successor needs onnxscript and torch.export.
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        torch.onnx.export(
            _Uint8Input(network).eval(),
            (example,),
            file,  # type: ignore[arg-type]
            input_names=[INPUT],
            output_names=list(OUTPUTS),
            dynamic_axes=axes,
            opset_version=17,
            dynamo=False,
        )
    return onnx.load_from_string(file.getvalue())
