"""The compiler's own back end for the AIE2 core of npu1: vector loops in, bundles and bytes out."""
