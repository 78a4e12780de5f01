"""Ratings from 1 to 5 are used as the labels of a model with classes 0 to 4."""

import torch

model = torch.nn.Linear(8, 5)
for ratings in torch.tensor([1, 3, 2, 4, 2, 1, 4, 3, 3, 2, 5, 1]).split(4):
    loss = torch.nn.functional.cross_entropy(model(torch.randn(4, 8)), ratings)
    loss.backward()
