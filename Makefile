# Every target sets up the environment that it needs, in a folder beside this file.
PYTHON ?= python3
LIGHT ?= .venv
HEAVY ?= .venv-interop
PEERS ?= .venv-peers
OLDEST ?= .venv-oldest
SEAWEED ?= .venv-seaweedfs
PROTOS := src/tensordb/codecs/protos
DEMO := build/demo

.PHONY: help demo test test-interop test-s3 test-oldest test-install lint format stress fuzz bench bench-s3 docs protos
.SECONDARY:

help:  ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "  %-14s %s\n", $$1, $$2 }' Makefile

demo: $(LIGHT)/.has-core  ## Export, pack, inspect and dump a small LLNet-shaped MindRecord
	@rm -rf $(DEMO)
	$(LIGHT)/bin/tensordb export-bin examples/llnet/val.mindrecords -c noise_darkened,origin -o $(DEMO)/val
	$(LIGHT)/bin/tensordb create examples/llnet/val.mindrecords -o $(DEMO)/val_lmdb
	$(LIGHT)/bin/tensordb inspect $(DEMO)/val_lmdb
	$(LIGHT)/bin/tensordb dump examples/llnet/val.mindrecords --rows 0:3

test: $(LIGHT)/.has-test  ## Run the light suite, which needs no framework
	$(LIGHT)/bin/python -m pytest -q -n auto --dist loadfile

test-interop: $(HEAVY)/.has-interop  ## Let MindSpore, PyTorch, JAX and others judge the results
	$(HEAVY)/bin/python -m pytest -q tests/interop

test-s3: $(LIGHT)/.has-s3 $(SEAWEED)/bin/weed  ## Test object storage on a local SeaweedFS; needs micromamba
	WEED=$(abspath $(SEAWEED))/bin/weed $(LIGHT)/bin/python -m pytest -q tests/s3

test-oldest: $(OLDEST)/.has-pip  ## Run the light suite on the lower bounds; needs PYTHON=python3.10
	grep -oE '"[a-z0-9-]+(\[[a-z]+\])?>=[0-9.]+' pyproject.toml \
	  | sed -E 's/"//g; s/\[.*\]//; s/>=/==/' > $(OLDEST)/bounds.txt
	sed -i.bak '/^hatchling/d' $(OLDEST)/bounds.txt
	$(OLDEST)/bin/python -m pip install -q -e . --group test -c $(OLDEST)/bounds.txt
	$(OLDEST)/bin/python -m pytest -q -n auto --dist loadfile
	PROTOCOL_BUFFERS_PYTHON_IMPLEMENTATION=python $(OLDEST)/bin/python -m pytest -q \
	  tests/codecs/test_tensorprotos.py tests/formats/test_lmdb_dialects.py

test-install: $(LIGHT)/.has-pip  ## Install the wheel, and the git URL, elsewhere and run the main job
	PYTHON=$(PYTHON) PIP=$(abspath $(LIGHT))/bin/pip tests/install.sh

lint: $(LIGHT)/.has-lint  ## Check style, types and the direction of imports
	$(LIGHT)/bin/ruff check .
	$(LIGHT)/bin/ruff format --check .
	$(LIGHT)/bin/mypy
	$(LIGHT)/bin/lint-imports

format: $(LIGHT)/.has-lint  ## Sort imports and format the code
	$(LIGHT)/bin/ruff check --select I --fix .
	$(LIGHT)/bin/ruff format .

stress: $(LIGHT)/.has-test  ## Run the long fault suite: kills, full disks, damaged files
	TENSORDB_STRESS=1 $(LIGHT)/bin/python -m pytest -q -s tests/faults

fuzz: $(LIGHT)/.has-fuzz  ## Fuzz every parser for ten minutes; ARGS="csv --seconds 60" for less
	$(LIGHT)/bin/python -m fuzz $(ARGS)

bench: $(PEERS)/.has-peers  ## Time tensordb against its peers; ARGS=--publish updates the manual
	$(HEAVY)/bin/python -m benchmarks --peers $(PEERS) $(ARGS)

bench-s3: $(LIGHT)/.has-s3 $(SEAWEED)/bin/weed  ## Measure reading from a local SeaweedFS; takes ARGS too
	WEED=$(abspath $(SEAWEED))/bin/weed $(LIGHT)/bin/python -m benchmarks.object_storage $(ARGS)

docs: $(LIGHT)/.has-test  ## Regenerate the command and API references, and the output shown in examples
	$(LIGHT)/bin/python -m tests.reference

protos: $(LIGHT)/.has-test  ## Compile the .proto files to descriptor sets
	for proto in $(PROTOS)/*.proto; do \
	  $(LIGHT)/bin/python -m grpc_tools.protoc -I $(PROTOS) -o $${proto%.proto}.desc $$proto || exit; \
	done

# pip installs dependency groups from 25.1 on.
%/.has-pip:
	$(PYTHON) -m venv $*
	$*/bin/python -m pip install -q 'pip>=25.1'
	@touch $@

%/.has-core: %/.has-pip pyproject.toml
	$*/bin/python -m pip install -q -e .
	@touch $@

$(addprefix $(LIGHT)/.has-,test lint fuzz s3): $(LIGHT)/.has-%: $(LIGHT)/.has-core
	$(LIGHT)/bin/python -m pip install -q --group $*
	@touch $@

$(HEAVY)/.has-interop $(HEAVY)/.has-bench: $(HEAVY)/.has-%: $(HEAVY)/.has-pip pyproject.toml
	$(HEAVY)/bin/python -m pip install -q -e . --group $*
	@touch $@

$(SEAWEED)/bin/weed:
	micromamba create -y -q -p $(abspath $(SEAWEED)) -c conda-forge seaweedfs

# These peers need older libraries than the heavy environment has, so they get one that is layered
# over it. What pip installs there takes precedence, and PyTorch is not installed a second time.
SITE_PACKAGES := -c 'import sysconfig; print(sysconfig.get_path("purelib"))'
$(PEERS)/.has-peers: $(HEAVY)/.has-bench
	$(HEAVY)/bin/python -m venv --without-pip $(PEERS)
	$(HEAVY)/bin/python $(SITE_PACKAGES) > "$$($(PEERS)/bin/python $(SITE_PACKAGES))/heavy.pth"
	$(PEERS)/bin/python -m pip install -q --no-warn-conflicts --group peers
	@touch $@
