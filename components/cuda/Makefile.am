if BUILD_CUDA
pkglib_LTLIBRARIES += lib/ferry/mca_accelerator_cuda.la
lib_ferry_mca_accelerator_cuda_la_CPPFLAGS = $(component_cppflags) $(CUDA_CPPFLAGS)
lib_ferry_mca_accelerator_cuda_la_LDFLAGS = $(component_ldflags)
lib_ferry_mca_accelerator_cuda_la_SOURCES = \
	%D%/allocations.cpp %D%/allocations.hpp \
	%D%/component.cpp \
	%D%/device.cpp %D%/device.hpp \
	%D%/driver.hpp \
	%D%/ipc.cpp %D%/ipc.hpp \
	%D%/memops.cpp %D%/memops.hpp \
	%D%/pointer.hpp
endif
