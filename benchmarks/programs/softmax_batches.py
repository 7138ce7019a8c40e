"""QuACK's softmax on 20,000 batches of 1 to 256 rows: softmax_batches.py LIBRARY SEED

LIBRARY is QuACK's bfloat16 softmax for 65,536 columns, compiled ahead of time for TVM FFI.
"""

import random
import sys

import torch
import tvm_ffi

softmax = tvm_ffi.load_module(sys.argv[1])["softmax_bf16_65536"]
x = torch.randn(256, 65536, device="cuda", dtype=torch.bfloat16)
y = torch.empty_like(x)
sizes = [(x[:rows], y[:rows]) for rows in range(1, 257)]
batches = random.Random(sys.argv[2]).choices(sizes, k=20_000)

start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
softmax(x, y)
start.record()
for batch in batches:
    softmax(*batch)
end.record()
end.synchronize()
print(f"{start.elapsed_time(end):.2f} ms")
