"""Raw `.bin` tensors, one folder an input, as Ascend 310 runners read them."""
