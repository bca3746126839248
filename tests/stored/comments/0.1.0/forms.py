import numpy as np
import torch
from torch import nn

net = nn.Linear(3, 1)
print(net(torch.from_numpy(np.zeros((1, 3)))))  # noqa
print(net(torch.from_numpy(np.zeros((2, 3)))))  #NOQA
print(net(torch.from_numpy(np.zeros((3, 3)))))  # noqa: MLL401
print(net(torch.from_numpy(np.zeros((4, 3)))))  # noqa:E501,MLL401 - a reason
print(net(torch.from_numpy(np.zeros((5, 3)))))  # noqa: E501 MLL4
print(net(torch.from_numpy(np.zeros((6, 3)))))  # noqa: MLL
print(net(torch.from_numpy(np.zeros((7, 3)))))  # noqa: a reason
print(net(torch.from_numpy(np.zeros((8, 3)))))  # type: ignore  # noqa: MLL401
print(net(torch.from_numpy(np.zeros((9, 3)))))  # mllint: ignore
print(net(torch.from_numpy(np.zeros((10, 3)))))  # mllint: ignore[float64-input]
print(net(torch.from_numpy(np.zeros((11, 3)))))  # mllint: ignore[MLL4]
print(net(torch.from_numpy(np.zeros((12, 3)))))  # mllint:ignore[ "MLL401", other-pack-rule ]
print(  # noqa: MLL401
    net(torch.from_numpy(np.zeros((20, 3))))
)
print(
    net(torch.from_numpy(np.zeros((21, 3))))
)  # noqa: MLL401
