"""Measure iron: the headline ratios, mlir-aie on the same work where it is installed, and the whole gallery."""

import argparse
import os

# Before NumPy loads: with one thread, CPU time is work and not spinning.
os.environ["OPENBLAS_NUM_THREADS"] = os.environ["OMP_NUM_THREADS"] = "1"

from benchmarks import compile_time, gallery, headlines, operators, peer
from benchmarks.measure import ROOT

PARTS = ("operators", "headlines", "peer", "compile", "gallery")

parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
parser.add_argument("--only", choices=PARTS, help="run one part")
parser.add_argument("--examples", metavar="PATTERN", default="*", help="which gallery designs, as in 'matmul*'")
arguments = parser.parse_args()
if arguments.only in (None, "operators"):
    operators.report()
if arguments.only in (None, "headlines"):
    headlines.report()
if arguments.only in (None, "peer"):
    peer.report()
if arguments.only in (None, "compile"):
    compile_time.report()
if arguments.only in (None, "gallery"):
    gallery.report(sorted(ROOT.glob(f"programming_examples/{arguments.examples}.py")))
