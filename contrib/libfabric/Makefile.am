if HAVE_PROVIDER
providerdir = $(libdir)/libfabric
provider_LTLIBRARIES = lib/libfabric/libferry-fi.la
lib_libfabric_libferry_fi_la_CPPFLAGS = $(component_cppflags) $(PROVIDER_CFLAGS) $(CUDA_CPPFLAGS)
lib_libfabric_libferry_fi_la_CXXFLAGS = $(AM_CXXFLAGS) $(adapter_cxxflags)
# libfabric unloads its providers at exit, when a program may have left an endpoint and its threads running.
lib_libfabric_libferry_fi_la_LDFLAGS = -module -avoid-version -Wl,--version-script=$(srcdir)/%D%/exports.map \
	-Wl,-z,nodelete -Wl,-rpath,'$$ORIGIN/..'
lib_libfabric_libferry_fi_la_LIBADD = lib/libferry.la $(PROVIDER_LIBS)
lib_libfabric_libferry_fi_la_SOURCES = \
	%D%/address_vector.cpp %D%/address_vector.hpp \
	%D%/atomics.cpp \
	%D%/completion_queue.cpp %D%/completion_queue.hpp \
	%D%/counter.cpp %D%/counter.hpp \
	%D%/domain.cpp %D%/domain.hpp \
	%D%/endpoint.cpp %D%/endpoint.hpp \
	%D%/fabric.cpp %D%/fabric.hpp \
	%D%/info.cpp %D%/info.hpp \
	%D%/job.cpp %D%/job.hpp \
	%D%/messages.cpp \
	%D%/object.hpp \
	%D%/provider.cpp \
	%D%/rma.cpp \
	%D%/waitable.cpp %D%/waitable.hpp
endif
EXTRA_DIST += %D%/exports.map
