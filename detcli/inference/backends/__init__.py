"""The programs that can run a network: PyTorch and ONNX Runtime."""
