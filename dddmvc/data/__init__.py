"""From a folder of speech to training batches."""
