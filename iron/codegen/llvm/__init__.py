"""The back end for Peano, AMD's LLVM: vector functions as LLVM IR on its intrinsics."""
