"""Replaces the vision tower's linear layers with int8 layers that ONNX Runtime runs fast.

A few channels and tokens hold activations hundreds of times the typical magnitude, so a single scale would
round all the others to zero. Channels are therefore smoothed first (SmoothQuant, Xiao et al., 2023), and
after a GELU, where whole tokens are outliers, each token gets its own scale.

The first `register_count` tokens, the registers, hold global information about the image, not about a patch.
"""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from PIL import Image, ImageDraw
from torch import Tensor, nn

from trainer.encoders.layers import Mlp, TransformerBlock
from trainer.encoders.vision import VisionTower
from trainer.model_config import STANDARD_MODEL

# Without VNNI, x86 sums two uint8 x int8 products in 16 bits: 2 x 255 x 64 just fits.
MAX_QUANTIZED_WEIGHT = 64
MIN_GELU_OUTPUT = -0.17
GELU_ZERO_POINT = 26  # the uint8 value of 0 after a GELU; lower values reach down to `MIN_GELU_OUTPUT`
CALIBRATION_IMAGE_COUNT = 6


class Int8Linear(nn.Module):
    """A linear layer with per-channel int8 weights, and one dynamic scale for its whole input.

    `forward` only emits ONNX operators for the exporter; in torch it computes nothing.
    """

    weight: Tensor  # (in_features, out_features) int8
    scale: Tensor  # (out_features,)
    bias: Tensor  # (out_features,)

    def __init__(self, linear: nn.Linear, mean_input: Tensor) -> None:
        """Quantize `linear`. The bias absorbs the rounding error at `mean_input` (in_features,)."""
        super().__init__()
        scale = linear.weight.abs().amax(1, keepdim=True).clamp(min=1e-12) / MAX_QUANTIZED_WEIGHT
        quantized_weight = (linear.weight / scale).round()
        rounding_error = linear.weight - quantized_weight * scale
        self.register_buffer("weight", quantized_weight.to(torch.int8).T.contiguous())
        self.register_buffer("scale", scale.flatten())
        self.register_buffer("bias", linear.bias + rounding_error @ mean_input)

    def forward(self, inputs: Tensor) -> Tensor:
        # Not fused with the product, so that the query, key and value projections share this step.
        quantized_inputs, input_scale, zero_point = torch.onnx.ops.symbolic_multi_out(
            "DynamicQuantizeLinear",
            (inputs,),
            dtypes=(torch.uint8, torch.float32, torch.uint8),
            shapes=(inputs.shape, (), ()),
        )
        return self._emit_matmul(quantized_inputs, input_scale, zero_point, self.bias)

    def _emit_matmul(
        self, quantized_inputs: Tensor, input_scale: Tensor, zero_point: Tensor, bias: Tensor | None = None
    ) -> Tensor:
        """Emit ONNX Runtime's integer product of uint8 inputs and the weights, which outputs float32."""
        operands: list[Tensor | None] = [quantized_inputs, self.weight, input_scale, self.scale, zero_point]
        if bias is not None:
            operands += [None, bias]  # the weights have no zero point
        shape = (*quantized_inputs.shape[:-1], len(self.scale))
        return torch.onnx.ops.symbolic(
            "com.microsoft::MatMulIntegerToFloat", operands, dtype=torch.float32, shape=shape, version=1
        )


class PerTokenInt8Linear(Int8Linear):
    """An `Int8Linear` for (1, tokens, in_features) GELU outputs, with a separate scale for each token."""

    def forward(self, inputs: Tensor) -> Tensor:
        min_scale = -MIN_GELU_OUTPUT / GELU_ZERO_POINT
        token_scales = (inputs.amax(-1) / (255 - GELU_ZERO_POINT)).clamp(min=min_scale)[0]
        token_zero_points = torch.full(token_scales.shape, GELU_ZERO_POINT, dtype=torch.uint8)
        quantized_inputs = torch.onnx.ops.symbolic(
            "QuantizeLinear",
            (inputs, token_scales, token_zero_points),
            {"axis": 1},
            dtype=torch.uint8,
            shape=inputs.shape,
        )
        unit_scale, zero_point = torch.tensor(1.0), torch.tensor(GELU_ZERO_POINT, dtype=torch.uint8)
        unscaled_outputs = self._emit_matmul(quantized_inputs, unit_scale, zero_point)
        return unscaled_outputs * token_scales[:, None] + self.bias


@torch.no_grad()
def quantize_tower(tower: VisionTower, report_progress: Callable[[float], None]) -> None:
    """Quantize the blocks and the pooling head's MLP in place, calibrating on synthetic images.

    Afterward `tower` can be exported but not run. `report_progress` receives the completed fraction.
    """
    register_count = tower.config.register_count
    tokens = tower.embed_patches(draw_dead_leaves_images(CALIBRATION_IMAGE_COUNT, tower.config.image_size))
    for index, block in enumerate(tower.layers):
        assert isinstance(block, TransformerBlock)
        attention, mlp = block.self_attn, block.mlp
        inputs_by_layer = _capture_inputs([attention.q_proj, attention.out_proj, mlp.fc1, mlp.fc2])
        tokens = tower.run_blocks(tokens, index, index + 1)
        _quantize_attention(block, inputs_by_layer, register_count)
        _quantize_mlp(block.layer_norm2, mlp, inputs_by_layer, register_count)
        report_progress((index + 1) / len(tower.layers))

    inputs_by_layer = _capture_inputs([tower.head.mlp.fc1, tower.head.mlp.fc2])
    tower.pool_views(tokens)
    _quantize_mlp(tower.head.layernorm, tower.head.mlp, inputs_by_layer, register_count)


def draw_dead_leaves_images(image_count: int, image_size: int = STANDARD_MODEL.image_size) -> Tensor:
    """Return uint8 (image_count, image_size, image_size, 3) images of overlapping random disks.

    This "dead leaves" model has the edges and the range of scales of natural images. The seed is fixed.
    """
    rng = np.random.default_rng(0)
    images = [Image.new("RGB", (image_size, image_size)) for _ in range(image_count)]
    for image in images:
        for radius in np.geomspace(1.5 * image_size, 2, 150):
            brightness = rng.integers(176)
            color = brightness + rng.integers(80, size=3)
            center = rng.uniform(0, image_size, 2).tolist()
            ImageDraw.Draw(image).circle(center, radius, tuple(color))
    return torch.tensor(np.array(images))


def smooth_channels(
    norm: nn.LayerNorm, consumers: Sequence[nn.Linear], activations: Tensor, register_count: int
) -> None:
    """Center and rescale each output channel of `norm`, and fold the inverse into the layers that read it.

    The outputs of `consumers` do not change. `activations` (batch, tokens, width) are sample outputs of
    `norm`, whose first `register_count` tokens are left out of the mean.
    """
    channel_means = _compute_mean_activation(activations, register_count)
    activation_ranges = (activations - channel_means).abs().amax((0, 1))
    weight_norms = torch.cat([consumer.weight for consumer in consumers]).norm(dim=0)
    scales = (activation_ranges.clamp(min=1e-5) / weight_norms.clamp(min=1e-5)).sqrt()
    norm.weight = nn.Parameter(norm.weight / scales)
    norm.bias = nn.Parameter((norm.bias - channel_means) / scales)
    for consumer in consumers:
        consumer.bias = nn.Parameter(consumer.bias + consumer.weight @ channel_means)
        consumer.weight = nn.Parameter(consumer.weight * scales)


def _quantize_attention(
    block: TransformerBlock, inputs_by_layer: dict[nn.Module, Tensor], register_count: int
) -> None:
    """Replace the four attention projections of `block`, given their calibration inputs."""
    attention = block.self_attn
    projections = {"q_proj": attention.q_proj, "k_proj": attention.k_proj, "v_proj": attention.v_proj}
    activations = inputs_by_layer[attention.q_proj]
    smooth_channels(block.layer_norm1, list(projections.values()), activations, register_count)
    for name, projection in projections.items():
        attention.set_submodule(name, _quantize_smoothed_linear(projection))
    mean_input = _compute_mean_activation(inputs_by_layer[attention.out_proj], register_count)
    attention.set_submodule("out_proj", Int8Linear(attention.out_proj, mean_input))


def _quantize_mlp(
    norm: nn.LayerNorm, mlp: Mlp, inputs_by_layer: dict[nn.Module, Tensor], register_count: int
) -> None:
    """Replace both layers of `mlp`, which reads the output of `norm`, given their calibration inputs."""
    smooth_channels(norm, [mlp.fc1], inputs_by_layer[mlp.fc1], register_count)
    mlp.set_submodule("fc1", _quantize_smoothed_linear(mlp.fc1))
    mean_input = _compute_mean_activation(inputs_by_layer[mlp.fc2], register_count)
    mlp.set_submodule("fc2", PerTokenInt8Linear(mlp.fc2, mean_input))


def _quantize_smoothed_linear(linear: nn.Linear) -> Int8Linear:
    """Quantize a layer whose inputs `smooth_channels` has centered on zero."""
    return Int8Linear(linear, mean_input=torch.zeros(linear.in_features))


def _compute_mean_activation(activations: Tensor, register_count: int) -> Tensor:
    """Return the (width,) mean of (batch, tokens, width) `activations`, skipping the register tokens."""
    return activations[:, register_count:].mean((0, 1))


def _capture_inputs(layers: Sequence[nn.Module]) -> dict[nn.Module, Tensor]:
    """Return a dict that forward hooks fill with the latest input of each of `layers`."""
    inputs_by_layer: dict[nn.Module, Tensor] = {}
    for layer in layers:
        layer.register_forward_pre_hook(lambda module, inputs: inputs_by_layer.update({module: inputs[0]}))
    return inputs_by_layer
