"""Models as ONNX files that run without detcli."""
