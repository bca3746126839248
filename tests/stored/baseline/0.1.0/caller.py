import torch

from model import Net, predict

rows = torch.zeros(2, 3, dtype=torch.float64)
print(rows.sum())
print(predict(Net(), rows))
