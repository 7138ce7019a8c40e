"""Everything that talks to CUDA.

`interface`, `backend` and `environment` import without the CUDA packages; the rest need them.
"""
