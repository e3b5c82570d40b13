"""Private. C kernels for narrow models on a CPU, where torch's general operators are slow.

A kernel replaces a module's `forward` once a numerical check shows that the two agree. `forward`
itself runs on a GPU, at other precisions, without a C compiler, and under PDABENCH_KERNELS=0.
"""
