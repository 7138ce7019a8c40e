"""Starting points for a spec. A preset that names no kernel or policy takes them all."""

from typing import Any

from policybench.model.axes import AXES

THRESHOLD = 0.02
CONFIDENCE = 0.95

_DEFAULT: dict[str, Any] = {
    "baseline": "DEFAULT",
    **{axis.name: axis.default for axis in AXES if axis.default},
    "replicates": 5,
    "extra_replicates": 0,
    "rounds": 4,
    "max_rounds": 96,
    "threshold": THRESHOLD,
    "timeout": 60,
}

PRESETS: dict[str, dict[str, Any]] = {
    "quick": {
        **_DEFAULT,
        "kernel": ["fma", "read", "barrier"],
        "cluster_size": [2, 4, 8, 16],
        "blocks_per_sm": [1, 2, 4],
        "waves": 1,
    },
    "default": _DEFAULT,
    "full": {
        **_DEFAULT,
        "cluster_size": [1, 2, 3, 4, 5, 6, 7, 8, 12, 16, "2x2", "4x2", "2x2x2"],
        "blocks_per_sm": [1, 2, 3, 4, 8],
        "block_size": [128, 256],
        "launch": ["stream", "graph"],
        "l2": ["warm", "flushed"],
    },
    "contended": {
        **_DEFAULT,
        "kernel": ["rmsnorm", "histogram", "gemv", "multicast", "unicast"],
        "cluster_size": [4, 8],
        "blocks_per_sm": [2, 4],
        "waves": 1,
        "neighbour": ["none", "idle:16", "memory:16"],
        "sms": ["all", 96, 64],
    },
}

OWN_KERNEL: dict[str, Any] = {
    "cluster_size": [1, 2, 4, 8],
    "blocks_per_sm": ["max", 1, 2, 4],
    "waves": 1,
}
"""The axes that replace the default preset's, for a spec that brings its own kernel."""

TUNED: dict[str, Any] = {
    "cluster_size": ["none", 1, 2, 3, 4, 6, 8, 16],
    "blocks_per_sm": ["max", 1, 2, 3, 4, 6, 8],
    "block_size": [128, 256, 512, 1024],
    "waves": [1, 2, 4],
}
"""The axes that replace the default preset's, for `tune`."""
OWN_KERNEL_ROUNDS: dict[str, Any] = {"rounds": 32, "max_rounds": 256}
"""The rounds for a user's kernel under any preset. A few rounds can miss a rare slow mode."""

CAPTURED_SHAPES, CAPTURE_LIMIT_MB = 3, 2000
"""How many launch shapes `watch --capture` saves, and the most memory for each."""
