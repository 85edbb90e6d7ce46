"""CUDA without a GPU: g++ runs the real `.cu` text, behind a strict fake of CuPy. See docs/architecture.md."""
