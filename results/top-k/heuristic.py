# How to launch top_k on the NVIDIA H100 80GB HBM3. Another GPU model needs a
# heuristic of its own. It was measured only with k=2048, cached=6492. It saves
# 10.6% of the present launch's time (95% interval: 6.8% to 14.4%), as a mean
# over 64 sizes that it was not fitted to. Outside the range of sizes that it
# was tuned for, it gives the launch as it was. The grid is batch, in clusters.
# It needs:
#   flashinfer::sampling::fast_topk_clusters_exact_page_table_transform_kernel<float, 1, false>
#   flashinfer::sampling::fast_topk_clusters_exact_page_table_transform_kernel<float, 2, false>
#   flashinfer::sampling::fast_topk_clusters_exact_page_table_transform_kernel<float, 4, false>
def top_k_launch(batch, n):
    present = {
        "cluster_size": 8 if batch <= 32 else 4 if batch < 128 else 2 if batch < 256 else 1,
        "policy": "DEFAULT",
    }
    if not (1 <= batch <= 256 and 8192 <= n <= 131072):
        return present
    if batch <= 62:
        if n <= 20480:
            return {"cluster_size": 1, "policy": "DEFAULT"}
        if n <= 73728:
            if batch <= 16:
                return present
            return {"cluster_size": 4, "policy": "DEFAULT"}
        if batch <= 26:
            return present
        return {"cluster_size": 4, "policy": "DEFAULT"}
    if n <= 57344:
        return {"cluster_size": 1, "policy": "DEFAULT"}
    if batch <= 85:
        if n <= 73728:
            return {"cluster_size": 2, "policy": "DEFAULT"}
        return {"cluster_size": 4, "policy": "LOAD_BALANCING"}
    return {"cluster_size": 2, "policy": "DEFAULT"}
