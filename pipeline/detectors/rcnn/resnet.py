"""The ResNet trunk that all three detectors share, under detectron2's names. The stride sits on the first 1x1."""

from torch import Tensor
from torch.nn import functional

from naopipe.pipeline.detectors.rcnn.layers import LayerBuilder

TRUNK = "backbone.bottom_up"
_BLOCKS = {50: (3, 4, 6, 3), 101: (3, 4, 23, 3), 152: (3, 8, 36, 3)}


def find_depth(builder: LayerBuilder) -> int:
    """Returns the depth of the smallest ResNet that has all of the checkpoint's `res4` blocks."""
    too_small = {depth: f"{TRUNK}.res4.{blocks[2]}.conv1.weight" in builder for depth, blocks in _BLOCKS.items()}
    return min(_BLOCKS, key=lambda depth: (too_small[depth], depth))


class Stem:
    """ResNet's first convolution and max pooling. Caffe's pooling rounds the size up instead of padding."""

    def __init__(self, builder: LayerBuilder, *, caffe_pooling: bool = False) -> None:
        weight, bias = builder.folded(f"{TRUNK}.stem.conv1", 64, 3, 7, 7)
        self._convolution = builder.convolution(weight.flip(1), bias, stride=2)  # trained on BGR, fed RGB
        self._caffe_pooling = caffe_pooling

    def __call__(self, images: Tensor) -> Tensor:
        maps = self._convolution.with_relu(images)
        return functional.max_pool2d(maps, 3, 2, 0 if self._caffe_pooling else 1, ceil_mode=self._caffe_pooling)


class Stage:
    """One of the stages `res2` to `res5`, which have 256 to 2048 channels at strides 4 to 32."""

    def __init__(self, builder: LayerBuilder, number: int, depth: int) -> None:
        self._blocks = [_Bottleneck(builder, number, block) for block in range(_BLOCKS[depth][number - 2])]

    def __call__(self, maps: Tensor) -> Tensor:
        for block in self._blocks:
            maps = block(maps)
        return maps


class _Bottleneck:
    def __init__(self, builder: LayerBuilder, stage: int, block: int) -> None:
        name, inner = f"{TRUNK}.res{stage}.{block}", 16 * 2**stage
        inputs = 4 * inner if block else 64 if stage == 2 else 2 * inner
        stride = 2 if block == 0 and stage > 2 else 1
        self._conv1 = builder.convolution(*builder.folded(f"{name}.conv1", inner, inputs, 1, 1), stride)
        self._conv2 = builder.convolution(*builder.folded(f"{name}.conv2", inner, inner, 3, 3))
        weight, bias = builder.folded(f"{name}.conv3", 4 * inner, inner, 1, 1)
        self._shortcut = None
        if block == 0:  # its bias joins the one that is added in the fused kernel
            shortcut_weight, shortcut_bias = builder.folded(f"{name}.shortcut", 4 * inner, inputs, 1, 1)
            self._shortcut, bias = builder.convolution(shortcut_weight, None, stride), bias + shortcut_bias
        self._conv3 = builder.convolution(weight, bias)

    def __call__(self, maps: Tensor) -> Tensor:
        shortcut = self._shortcut(maps) if self._shortcut else maps
        return self._conv3.with_relu(self._conv2.with_relu(self._conv1.with_relu(maps)), shortcut)
