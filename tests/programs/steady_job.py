"""Trains a small network on the GPU, for ten minutes at most, while monitors are measured."""

import time

import torch

block = torch.nn.TransformerEncoderLayer(512, 8, 2048, batch_first=True)
model = torch.nn.TransformerEncoder(block, 4).cuda()
optimiser = torch.optim.AdamW(model.parameters())
tokens = torch.randn(32, 256, 512, device="cuda")


def step():
    loss = model(tokens).square().mean()
    loss.backward()
    optimiser.step()
    optimiser.zero_grad()
    return loss.item()


print(step(), flush=True)
end = time.monotonic() + 600
while time.monotonic() < end:
    step()
