check_PROGRAMS += tests/bin/conformance
tests_bin_conformance_CPPFLAGS = $(test_cppflags)
tests_bin_conformance_LDADD = tests/libtraffic.la tests/libharness.la lib/libferry.la
tests_bin_conformance_LDFLAGS = -no-install
tests_bin_conformance_SOURCES = \
	%D%/atomics.cpp \
	%D%/huge.cpp \
	%D%/job.cpp %D%/job.hpp \
	%D%/launch.cpp \
	%D%/longs.cpp \
	%D%/messages.cpp \
	%D%/objects.cpp \
	%D%/one_sided.cpp \
	%D%/stress.cpp \
	%D%/tagged.cpp \
	%D%/tagged_model.cpp \
	%D%/waiting.cpp
EXTRA_DIST += %D%/matrix.bash
