"""One ONNX file that reads raw strings and numbers itself."""
