"""Raw rows to arrays: readers, the encoder, the memory-mapped store and the demo generator."""
