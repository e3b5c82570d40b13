"""Private. C kernels for narrow models on a CPU, where torch's general operators are slow.

Each stands in for the plain `forward` of a module, once the two have agreed. `forward` itself
runs on a GPU, at other precisions, without a C compiler, and under PDABENCH_KERNELS=0.
"""
