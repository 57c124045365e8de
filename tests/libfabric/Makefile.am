EXTRA_DIST += %D%/suites.bash %D%/programs.bash

if HAVE_PROVIDER
check_PROGRAMS += tests/bin/provider
tests_bin_provider_CPPFLAGS = $(test_cppflags) $(PROVIDER_CFLAGS) $(CUDA_CPPFLAGS)
tests_bin_provider_LDADD = tests/libharness.la $(PROVIDER_LIBS)
tests_bin_provider_LDFLAGS = -no-install
tests_bin_provider_SOURCES = \
	%D%/access.cpp \
	%D%/control.cpp \
	%D%/messages.cpp \
	%D%/node.hpp
if BUILD_CUDA
tests_bin_provider_SOURCES += %D%/hmem.cpp
endif
endif
