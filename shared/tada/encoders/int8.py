"""The frozen backbone with 8-bit matrix products, through ONNX Runtime on the CPU."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from torch import Tensor, nn

from tada.encoders.onnx import onnx_runtime, traced


class Int8Session:
    """Weights get 7 bits: with 8, a CPU without VNNI would saturate sums that others do not."""

    def __init__(self, module: nn.Module, example: Tensor) -> None:
        runtime = onnx_runtime()
        from onnxruntime.quantization import quant_utils, quantize_dynamic

        graph = traced(module, example).model_proto
        del graph.graph.value_info[:]  # The quantiser transposes weights, and infers shapes anew.
        quant_utils.add_pre_process_metadata(graph)  # The exporter has optimised it.
        options = runtime.SessionOptions()
        options.intra_op_num_threads = 1
        with TemporaryDirectory() as scratch:
            path = Path(scratch, "backbone.onnx")
            quantize_dynamic(
                graph, path, op_types_to_quantize=["MatMul"], per_channel=True, reduce_range=True
            )
            self._session = runtime.InferenceSession(
                path, options, providers=["CPUExecutionProvider"]
            )

    def __call__(self, images: Tensor) -> Tensor:
        """One image a thread. Activations are scaled by their range, which a batch would share."""
        session = self._session
        with ThreadPoolExecutor(torch.get_num_threads()) as threads:
            inputs = ({"images": image[None]} for image in images.contiguous().numpy())
            outputs = threads.map(lambda feed: session.run(None, feed)[0], inputs)
            return torch.from_numpy(np.concatenate(list(outputs)))
