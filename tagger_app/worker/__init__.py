"""Code that runs in child processes: the only part of the app that imports torch or ONNX Runtime."""
