"""PyTorch's transformer encoder, at four batch sizes. It prints its own time."""

import torch

with torch.device("cuda"), torch.no_grad():
    layer = torch.nn.TransformerEncoderLayer(2048, 16, 8192, batch_first=True, dtype=torch.bfloat16)
    model = torch.nn.TransformerEncoder(layer, 4).eval()
    batches = [torch.randn(rows, 512, 2048, dtype=torch.bfloat16) for rows in (2, 4, 6, 8)]
    for batch in batches:
        model(batch)

    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    start.record()
    for batch in batches * 50:
        model(batch)
    end.record()
end.synchronize()
print(f"{start.elapsed_time(end):.2f} ms")
