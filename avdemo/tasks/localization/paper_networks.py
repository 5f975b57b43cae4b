"""The ResNet-18 networks of Hear The Flow and LVS. Attributes are named as in the authors' checkpoints."""

import torch.nn.functional as F
from torch import Tensor, nn

STAGE_WIDTHS = (64, 128, 256, 512)
FEATURE_DIM = STAGE_WIDTHS[-1]
ATTENTION_DIM = 64


class ResidualBlock(nn.Module):
    def __init__(self, input_width: int, width: int, stride: int) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(input_width, width, 3, stride, 1, bias=False)
        self.bn1 = nn.BatchNorm2d(width)
        self.conv2 = nn.Conv2d(width, width, 3, 1, 1, bias=False)
        self.bn2 = nn.BatchNorm2d(width)
        self.downsample: nn.Module = nn.Identity()
        if input_width != width:
            self.downsample = nn.Sequential(
                nn.Conv2d(input_width, width, 1, stride, bias=False), nn.BatchNorm2d(width)
            )

    def forward(self, features: Tensor) -> Tensor:
        hidden = self.bn1(self.conv1(features)).relu()
        return (self.bn2(self.conv2(hidden)) + self.downsample(features)).relu()


class ResNet18(nn.Sequential):
    """Returns the last stage's feature map."""

    def __init__(self, channel_count: int, last_stride: int, stem_name: str = "conv1") -> None:
        super().__init__()
        self.add_module(stem_name, nn.Conv2d(channel_count, STAGE_WIDTHS[0], 7, 2, 3, bias=False))
        self.add_module("bn1", nn.BatchNorm2d(STAGE_WIDTHS[0]))
        self.add_module("pool", nn.Sequential(nn.ReLU(), nn.MaxPool2d(3, 2, 1)))
        input_width = STAGE_WIDTHS[0]
        for number, (width, stride) in enumerate(zip(STAGE_WIDTHS, (1, 2, 2, last_stride), strict=True), 1):
            blocks = ResidualBlock(input_width, width, stride), ResidualBlock(width, width, 1)
            self.add_module(f"layer{number}", nn.Sequential(*blocks))
            input_width = width


class FlowCrossAttention(nn.Module):
    """The operator of the authors' code, which mixes positions. The paper's mixes channels."""

    def __init__(self) -> None:
        super().__init__()
        self.query_conv = nn.Conv2d(FEATURE_DIM, ATTENTION_DIM, 1)
        self.key_conv = nn.Conv2d(FEATURE_DIM, ATTENTION_DIM, 1)
        self.value_conv = nn.Conv2d(FEATURE_DIM, FEATURE_DIM, 1)

    def forward(self, visual: Tensor, flow: Tensor) -> Tensor:
        projections = self.query_conv(visual), self.key_conv(flow), self.value_conv(visual)
        attended = F.scaled_dot_product_attention(*(values.flatten(2).mT for values in projections))
        return attended.mT.reshape(visual.shape)


class PaperNetwork(nn.Module):
    """Hear The Flow if `uses_flow`, and otherwise LVS."""

    def __init__(self, uses_flow: bool) -> None:
        super().__init__()
        self.uses_flow = uses_flow
        last_stride = 2 if uses_flow else 1
        self.imgnet = ResNet18(3, last_stride)
        self.audnet = ResNet18(1, last_stride, "conv1" if uses_flow else "conv1_a")
        if uses_flow:
            self.flownet = ResNet18(2, last_stride)
            self.flowatt = FlowCrossAttention()

    def forward(self, images: Tensor, spectrograms: Tensor, flows: Tensor | None) -> Tensor:
        """Return the (N, h, w) cosines between the audio and each position."""
        visual = self.imgnet(images)
        if flows is not None:
            visual = visual + self.flowatt(visual, self.flownet(flows))
        audio = F.normalize(self.audnet(spectrograms).amax((2, 3)))
        return (F.normalize(visual) * audio[..., None, None]).sum(1)
