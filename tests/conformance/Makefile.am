check_PROGRAMS += tests/bin/conformance
tests_bin_conformance_CPPFLAGS = $(test_cppflags)
tests_bin_conformance_LDADD = tests/libtraffic.la tests/libharness.la lib/libferry.la
tests_bin_conformance_LDFLAGS = -no-install
tests_bin_conformance_SOURCES = \
	%D%/atomics.cpp \
	%D%/job.cpp %D%/job.hpp \
	%D%/launch.cpp \
	%D%/messages.cpp \
	%D%/one_sided.cpp \
	%D%/stress.cpp \
	%D%/waiting.cpp
EXTRA_DIST += %D%/matrix.bash
