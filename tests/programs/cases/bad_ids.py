# An id that is out of range, in the operation that the argument names. PyTorch finds it by a device assert.
import sys

import torch
import torch.nn.functional as F

ids = torch.zeros(8, 32, dtype=torch.long)
ids[3, 7] = 31337
ids, table = ids.cuda(), torch.ones(1000, 64).cuda()
rows, scores = torch.ones(8, 1000).cuda(), torch.ones(256, 1000).cuda()
operations = {
    "embedding": lambda: F.embedding(ids, table),
    "gather": lambda: rows.gather(1, ids),
    "scatter": lambda: rows.scatter_(1, ids, 2.0),
    "index": lambda: rows[0][ids],
    "select": lambda: rows.index_select(1, ids.flatten()),
    "loss": lambda: F.nll_loss(scores, ids.flatten()),
}
result = operations[sys.argv[1]]()
print(result.cpu())
