"""Private. C kernels for narrow models on a CPU, where torch's general operators are slow.

Each has a plain torch twin in the module that calls it. The twin runs on a GPU, at other
precisions, without a C compiler, and under PDABENCH_KERNELS=0.
"""
