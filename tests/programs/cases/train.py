# A small training run with a bug in its third step. The argument says which.
import sys

import torch
import torch.nn.functional as F
from torch import nn

mode, WORDS = sys.argv[1], 1000


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(WORDS, 64)
        self.block = nn.TransformerEncoderLayer(64, 4, 128, 0.0, batch_first=True)
        self.head = nn.Linear(64, WORDS)

    def forward(self, x):
        hidden = self.words(x)  # the ids are used
        return self.head(self.block(hidden))  # the weights are used


def step():
    loss = F.cross_entropy(net(x).flatten(0, 1), y.flatten())  # the labels are used
    loss.backward()
    optimiser.step()
    optimiser.zero_grad(set_to_none=False)
    return loss.detach()


def captured():
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        step(), step()
    torch.cuda.current_stream().wait_stream(stream)
    with torch.cuda.graph(graph):
        loss = step()
    return lambda: graph.replay() or loss


net = Net().cuda()
optimiser = torch.optim.SGD(net.parameters(), 0.1)
x = torch.randint(0, WORDS, (8, 32), device="cuda")
y = x.clone()
if mode == "compile":
    net.words = torch.compile(net.words)
run = captured() if mode == "graph" else step
for number in range(4):
    if number == 2 and mode == "label":
        y[3, 7] = 31337
    elif number == 2 and mode == "nan":
        net.block.linear1.weight.data[5, 5] = float("inf")
    elif number == 2 and mode == "backward":
        chosen = net.head.weight.T.gather(1, y)
        y.data[3, 7] = 31337
        chosen.sum().backward()
    elif number == 2:
        x[3, 7] = 31337
    print(number, run().item())
