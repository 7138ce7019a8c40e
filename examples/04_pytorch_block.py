"""A PyTorch block: which of its kernels run in clusters, and does any gain from another policy?"""

import torch

import policybench

block = torch.nn.TransformerEncoderLayer(
    2048, nhead=16, dim_feedforward=8192, batch_first=True, device="cuda", dtype=torch.bfloat16
).eval()
tokens = torch.randn(4, 512, 2048, device="cuda", dtype=torch.bfloat16)

with torch.no_grad():
    run = policybench.measure(lambda: block(tokens), name="encoder")
    print(run)

    # The graph reads the same `tokens` tensor, so new input goes in by writing to it.
    graph = run.graph()
    tokens.normal_()
    graph.launch()
    torch.testing.assert_close(graph.result, block(tokens))
