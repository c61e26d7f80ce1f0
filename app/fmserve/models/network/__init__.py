"""Dense layers and cross layers on an FM's vectors: DeepFM, Wide&Deep, FNN, NFM, DCN and DCN-v2."""
