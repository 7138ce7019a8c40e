"""QuACK's bf16 softmax as a target. QUACK names a library of its kernels at every cluster size."""

import functools
import os

import torch
import tvm_ffi


@functools.cache
def library():
    return tvm_ffi.load_module(os.environ["QUACK"])


def softmax(rows, columns, cluster):
    kernel = library()[f"softmax_{columns}" + (f"_{cluster}" if cluster else "")]
    x = torch.randn(rows, columns, device="cuda").bfloat16()
    y = torch.empty_like(x)

    def call():
        with tvm_ffi.use_torch_stream():
            kernel(x, y)

    return call, y
