"""Dense layers on an FM's vectors: DeepFM, Wide&Deep, FNN and NFM."""
