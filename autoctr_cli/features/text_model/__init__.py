"""`features.text_model`: a pretrained sentence encoder, which gives each text a few dozen numbers.

A text becomes a *vector* in `sentence_encoder.py`, and that becomes its *components* in `projection.py`.
`model.py` joins the two for an `Encoder`. `store/text_vectors.py` embeds a whole log into the cache.
"""
