"""From a trained network to an ONNX model file."""
