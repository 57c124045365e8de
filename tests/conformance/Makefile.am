check_PROGRAMS += tests/bin/conformance
tests_bin_conformance_CPPFLAGS = $(test_cppflags)
tests_bin_conformance_LDADD = tests/libtraffic.la tests/libharness.la lib/libferry.la
tests_bin_conformance_LDFLAGS = -no-install
tests_bin_conformance_SOURCES = \
	%D%/am/longs.cpp \
	%D%/am/messages.cpp \
	%D%/collective/collectives.cpp \
	%D%/huge.cpp \
	%D%/job.cpp %D%/job.hpp \
	%D%/launch.cpp \
	%D%/progress/waiting.cpp \
	%D%/rma/atomics.cpp \
	%D%/rma/objects.cpp \
	%D%/rma/one_sided.cpp \
	%D%/stress.cpp \
	%D%/tag/tagged.cpp \
	%D%/tag/tagged_model.cpp
EXTRA_DIST += %D%/matrix.bash
