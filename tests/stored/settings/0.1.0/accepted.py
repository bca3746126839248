import numpy as np
import torch
from torch import nn

net = nn.Linear(3, 1)
print(net(torch.from_numpy(np.zeros((2, 3)))))
