# The stand-in CUDA driver. The including Makefile defines VENV and PYTHON.

STANDIN_SOURCE := tests/standin
STANDIN_BUILD := build/standin
# In the order of their names, as the product hashes them.
STANDIN_KERNELS := $(foreach name,$(sort colour.h passes.h plan.h $(notdir $(wildcard kernels/cuda/*))),\
	$(wildcard kernels/cuda/$(name) kernels/$(name)))
STANDIN_DRIVER := $(filter-out %/blocks.cpp %/kernels.cpp %/unsupported.cpp,\
	$(wildcard $(STANDIN_SOURCE)/*.cpp))
STANDIN_OBJECTS := $(addprefix $(STANDIN_BUILD)/,blocks.o driver.o kernels.o unsupported.o)
STANDIN_COMPILE = $(CXX) -std=c++20 -O2 -fPIC -pthread -Wall -Wextra -isystem $(STANDIN_BUILD) -c
# Where the processor has it; the C library's fmaf gives the same bits, as a call.
STANDIN_FMA := $(shell grep -qw fma /proc/cpuinfo && echo -mfma)

.PHONY: standin pycuda nvdec-layout

standin: $(STANDIN_BUILD)/libcuda.so.1 $(STANDIN_BUILD)/libcuda.so \
	$(STANDIN_BUILD)/video/libnvcuvid.so.1 $(STANDIN_BUILD)/runtime/libruntime.so

pycuda: $(STANDIN_BUILD)/pycuda-wheel $(VENV)/.installed-test
	$(PYTHON) -c 'import pycuda' 2> /dev/null || $(PYTHON) -m pip install -q "$$(cat $<)"

# With an environment of their own, these need not wait until that of the tests is installed.
STANDIN_TOOLS := $(STANDIN_BUILD)/tools
STANDIN_HEADERS := $(STANDIN_TOOLS)/lib/*/site-packages/nvidia/*/include

$(STANDIN_TOOLS)/bin/python: | $(VENV)/bin/python
	$(PYTHON) -m venv $(STANDIN_TOOLS)

$(STANDIN_BUILD)/cuda.h: $(STANDIN_SOURCE)/standin.mk | $(STANDIN_TOOLS)/bin/python
	$(STANDIN_TOOLS)/bin/python -m pip install -q --no-deps 'nvidia-cuda-runtime==13.0.*' \
		'nvidia-cuda-crt==13.0.*'
	cp $(STANDIN_HEADERS)/cuda.h $@

$(STANDIN_BUILD)/pycuda-wheel: | $(STANDIN_BUILD)/libcuda.so $(STANDIN_TOOLS)/bin/python
	$(STANDIN_TOOLS)/bin/python $(STANDIN_SOURCE)/build_pycuda.py $@

$(STANDIN_BUILD)/errors.inc: $(STANDIN_BUILD)/cuda.h
	sed -nE 's/^ *(CUDA_SUCCESS|CUDA_ERROR_[A-Z0-9_]+) *= *([0-9]+).*/ERROR(\1, \2)/p' $< > $@

$(STANDIN_BUILD)/symbols.inc: $(STANDIN_BUILD)/cuda.h
	$(CXX) -E -P -x c++ $< | grep -oE '\bcu[A-Z]\w+ *\(' | sed -E 's/(\w+).*/SYMBOL(\1)/' | sort -u > $@

# One translation unit, since parsing the headers again for each file would be far slower.
$(STANDIN_BUILD)/driver.o: $(STANDIN_DRIVER) $(wildcard $(STANDIN_SOURCE)/*.h) \
		$(STANDIN_BUILD)/errors.inc
	printf '#include "%s"\n' $(STANDIN_DRIVER) | $(STANDIN_COMPILE) -iquote . -x c++ - -o $@

$(STANDIN_BUILD)/unsupported.o: $(STANDIN_SOURCE)/unsupported.cpp $(STANDIN_BUILD)/symbols.inc
	$(STANDIN_COMPILE) $< -o $@

$(STANDIN_BUILD)/blocks.o: $(addprefix $(STANDIN_SOURCE)/,blocks.cpp blocks.h kernels.h) \
		| $(STANDIN_BUILD)/cuda.h
	$(STANDIN_COMPILE) -fvisibility=hidden $< -o $@

$(STANDIN_BUILD)/kernels.o: $(addprefix $(STANDIN_SOURCE)/,kernels.cpp kernels.h blocks.h device_shim.h) \
		$(STANDIN_KERNELS) | $(STANDIN_BUILD)/cuda.h
	$(STANDIN_COMPILE) -iquote kernels -iquote kernels/cuda -fvisibility=hidden -Wno-unknown-pragmas \
		-ffp-contract=off -fno-strict-aliasing $(STANDIN_FMA) \
		-fsanitize=alignment,bounds -fsanitize-undefined-trap-on-error \
		-DSOURCE_DIGEST=\"$$(cat $(STANDIN_KERNELS) | sha256sum | cut -c1-64)\" $< -o $@

# Renamed into place, so that a program that starts meanwhile never loads half a file.
define link-standin
$(CXX) -shared -pthread $(STANDIN_OBJECTS) $(1) -ldl -o $@.new \
	-Wl,-soname,libcuda.so.1,-Bsymbolic,-z,nodelete,-z,defs \
	-Wl,--version-script=$(STANDIN_SOURCE)/exports.map
mv $@.new $@
endef

$(STANDIN_BUILD)/libcuda.so.1: $(STANDIN_OBJECTS) $(STANDIN_SOURCE)/exports.map
	$(call link-standin)

# The same driver, with NVRTC's PTX for its kernels. They are too long to optimise in good time.
PTX_BUILD := build/standin-ptx
PTX_COMPILE = $(STANDIN_COMPILE) -fvisibility=hidden -mfma -mf16c -ffp-contract=off \
	-fno-strict-aliasing -iquote $(STANDIN_SOURCE) -iquote $(STANDIN_SOURCE)/ptx

$(PTX_BUILD)/libcuda.so.1: $(STANDIN_OBJECTS) $(wildcard $(STANDIN_SOURCE)/ptx/*.*) \
		| $(VENV)/.installed-test
	rm -rf $(@D) && mkdir -p $(@D) && ln -s ../standin/video $(@D)
	PYTHONPATH=tests $(PYTHON) -m standin.ptx.translate $(@D)
	$(PTX_COMPILE) $(STANDIN_SOURCE)/ptx/machine.cpp -o $(@D)/machine.o
	ls $(@D)/*.cpp | xargs -P $$(nproc) -I % $(PTX_COMPILE) -Og -w % -o %.o
	$(call link-standin,$(@D)/*.o)

$(STANDIN_BUILD)/libcuda.so: | $(STANDIN_BUILD)/libcuda.so.1
	ln -sf libcuda.so.1 $@

# In a folder of its own, so that a test can leave it off the path.
$(STANDIN_BUILD)/video/libnvcuvid.so.1: $(STANDIN_SOURCE)/video/entry.c
	mkdir -p $(@D)
	$(CC) -shared -fPIC -Wall -DTESTS='"$(CURDIR)/tests"' -Wl,-soname,libnvcuvid.so.1 $< -o $@

$(STANDIN_BUILD)/runtime/libruntime.so: $(STANDIN_SOURCE)/runtime/runtime.cpp $(STANDIN_BUILD)/cuda.h \
		| $(STANDIN_BUILD)/libcuda.so
	mkdir -p $(@D)
	$(CXX) -shared -fPIC -Wall -Wextra -isystem $(STANDIN_HEADERS) $< -L$(STANDIN_BUILD) -lcuda -o $@

# NVIDIA's headers: the installed ones, or else Debian's package, unpacked under build/.
FFNVCODEC := $(firstword $(wildcard /usr/include/ffnvcodec) build/ffnvcodec/usr/include/ffnvcodec)
PRIVATE_APT := apt-get -qq -o Dir::State::Lists=$(CURDIR)/build/ffnvcodec/lists -o Dir::Cache=

nvdec-layout: | $(FFNVCODEC)
	$(CXX) -std=c++17 -fsyntax-only -I kernels -I $(FFNVCODEC)/.. $(STANDIN_SOURCE)/video/layout.cpp

build/ffnvcodec/usr/include/ffnvcodec:
	mkdir -p build/ffnvcodec/lists/partial
	$(PRIVATE_APT) update
	cd build/ffnvcodec && $(PRIVATE_APT) download libffmpeg-nvenc-dev && dpkg -x *.deb .

$(STANDIN_OBJECTS) $(addprefix $(STANDIN_BUILD)/,errors.inc symbols.inc): $(STANDIN_SOURCE)/standin.mk
