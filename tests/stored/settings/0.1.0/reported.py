from torch import nn
from data import load

print(nn.Linear(3, 1)(load()))  # noqa
