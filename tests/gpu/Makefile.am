if BUILD_CUDA
check_PROGRAMS += tests/bin/gpu
tests_bin_gpu_CPPFLAGS = $(test_cppflags) $(CUDA_CPPFLAGS)
tests_bin_gpu_LDADD = tests/libtraffic.la tests/libharness.la lib/libferry.la
tests_bin_gpu_LDFLAGS = -no-install
tests_bin_gpu_SOURCES = \
	tests/conformance/job.cpp \
	%D%/allocations.cpp \
	%D%/cuda.cpp %D%/cuda.hpp \
	%D%/driver.cpp \
	%D%/driver_calls.hpp \
	%D%/failed_copies.cpp \
	%D%/failures.cpp \
	%D%/memops.cpp \
	%D%/streams.cpp \
	%D%/transfers.cpp
endif
EXTRA_DIST += %D%/run-bundle %D%/suites.bash
