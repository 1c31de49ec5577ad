"""The enhanced graph autoencoder. `inputs`, `network`, `losses`, `selection` and `scoring` import torch."""
