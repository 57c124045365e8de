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

# The same cases, installed for ferry_check.
bin_PROGRAMS += bin/ferry_conformance
bin_ferry_conformance_SOURCES =
nodist_EXTRA_bin_ferry_conformance_SOURCES = %D%/link-as-cxx.cpp
bin_ferry_conformance_LDADD = $(tests_bin_conformance_OBJECTS) $(tests_bin_conformance_LDADD)
bin_ferry_conformance_DEPENDENCIES = $(bin_ferry_conformance_LDADD)
bin_ferry_conformance_LDFLAGS = $(relocatable_ldflags)

EXTRA_DIST += %D%/matrix.bash
