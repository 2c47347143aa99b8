# Every target sets up the environment that it needs, in a folder beside this file.
PYTHON ?= python3
LIGHT ?= .venv
HEAVY ?= .venv-interop
PROTOS := src/tensordb/codecs/protos

.PHONY: protos
protos:  ## Compile the .proto files to descriptor sets
	for proto in $(PROTOS)/*.proto; do \
	  $(LIGHT)/bin/python -m grpc_tools.protoc -I $(PROTOS) -o $${proto%.proto}.desc $$proto || exit; \
	done
