# Built by a plain `make`, and never installed.
if BUILD_CUDA
noinst_LTLIBRARIES += tests/cuda/libcuda.la
tests_cuda_libcuda_la_CPPFLAGS = $(CUDA_CPPFLAGS)
tests_cuda_libcuda_la_LDFLAGS = -version-info 1:0:0 -rpath /nowhere
tests_cuda_libcuda_la_SOURCES = \
	%D%/blocks.cpp \
	%D%/calls.cpp \
	%D%/capture.cpp \
	%D%/contexts.cpp \
	%D%/control.h \
	%D%/ipc.cpp \
	%D%/memory.cpp \
	%D%/pools.cpp \
	%D%/state.hpp \
	%D%/streams.cpp \
	%D%/virtual_memory.cpp

noinst_SCRIPTS = tests/with-cuda-double
CLEANFILES += tests/with-cuda-double
tests/with-cuda-double: %D%/with-cuda-double
	$(AM_V_GEN)$(MKDIR_P) tests && install -m 755 $< $@
endif
EXTRA_DIST += %D%/bus.hpp %D%/with-cuda-double
