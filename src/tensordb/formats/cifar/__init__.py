"""The binary version of CIFAR-10 and CIFAR-100. It has no header and no magic."""
