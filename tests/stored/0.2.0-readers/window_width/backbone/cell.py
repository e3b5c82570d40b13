from torch import nn


class WindowWidth(nn.Module):
    def __init__(self, channels, width=3):
        super().__init__()
        self.conv = nn.Conv1d(channels, channels, width, padding=width - 1, groups=channels)

    def forward(self, x):
        return self.conv(x.mT)[..., : x.shape[1]].mT
