import numpy as np
import torch

def load():
    return torch.from_numpy(np.zeros((2, 3)))
