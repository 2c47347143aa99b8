"""The outputs of a model, as `infer` writes them."""
