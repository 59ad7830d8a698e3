PYTHON ?= python3
# Two environments, so that the demo shows that translating and running need no TensorFlow.
PLAIN := .venv-demo
DEV := .venv

# With UV=uv, that program makes the environments, in half of pip's time.
ifdef UV
CREATE = $(UV) venv --quiet --seed --allow-existing --python $(PYTHON) $*
INSTALL = $(UV) pip install --python $*/bin/python
else
CREATE = $(PYTHON) -m venv $*
INSTALL = $*/bin/pip install
endif

.PHONY: demo test test-all lint bench resnet finetune proto generated

demo: $(PLAIN)/.installed
	$(PLAIN)/bin/python -m examples.demo

test: $(DEV)/.installed
	$(DEV)/bin/pytest -n 2 --dist worksteal -m 'not slow'

test-all: $(DEV)/.installed
	$(DEV)/bin/pytest -n 2 --dist worksteal

lint: $(DEV)/.installed
	$(DEV)/bin/ruff check
	$(DEV)/bin/ruff format --check
	$(DEV)/bin/mypy
	$(DEV)/bin/lint-imports --no-cache --no-logo

bench: $(DEV)/.installed
	$(DEV)/bin/pip install --quiet --constraint constraints.txt --editable '.[bench]'
	$(DEV)/bin/python -m benchmarks.cpu
	$(DEV)/bin/python -m benchmarks.pieces

resnet: $(DEV)/.installed
	TF_CPP_MIN_LOG_LEVEL=3 $(DEV)/bin/python -m examples.resnet

finetune: $(DEV)/.installed
	$(DEV)/bin/python -m examples.finetune

proto: $(DEV)/.installed
	$(DEV)/bin/python -m grpc_tools.protoc -Iproto --descriptor_set_out=proto/caffe.desc caffe.proto
	$(DEV)/bin/python -m grpc_tools.protoc -Iproto --descriptor_set_out=proto/tensorflow.desc tensorflow.proto

generated: proto
	$(DEV)/bin/python -m translator.layer_table > docs/layers.md
	$(DEV)/bin/python -m translator.function_reference > docs/functions.md
	$(DEV)/bin/python tests/released/test_surface.py

$(DEV)/.installed: EXTRAS := [dev]
%/.installed: pyproject.toml constraints.txt
	$(CREATE)
	$(INSTALL) --quiet --constraint constraints.txt --editable '.$(EXTRAS)'
	touch $@
