"""The Open Inference Protocol over HTTP, which Triton's and KServe's clients speak."""
