test_cppflags = $(AM_CPPFLAGS) -I$(srcdir)/%D% $(CATCH2_CFLAGS)
test_optimisation = -O0
# Unoptimised, since compiling the tests takes far longer than running them.
%D%/%.o %D%/%.lo: override CXXFLAGS += $(test_optimisation) -g1
%D%/%.o %D%/%.lo: WARNINGS = -Wall -Wextra -Wno-missing-field-initializers

EXTRA_DIST += %D%/run %D%/instructions %D%/minimal-root %D%/harness/cases.bash %D%/doubles/whole_mappings.c %D%/abi  %D%/models %D%/tools

include %D%/doubles/cuda/Makefile.am

if HAVE_CATCH2
noinst_LTLIBRARIES += %D%/libharness.la
%C%_libharness_la_SOURCES = %D%/harness/catch.hpp %D%/harness/confine.hpp %D%/harness/main.cpp
%C%_libharness_la_CPPFLAGS = $(test_cppflags)
%C%_libharness_la_LIBADD = $(CATCH2_LIBS)

noinst_LTLIBRARIES += %D%/libtraffic.la
%C%_libtraffic_la_SOURCES = %D%/harness/traffic.hpp %D%/harness/traffic.cpp
%C%_libtraffic_la_CPPFLAGS = $(test_cppflags)

# These two run longer than they compile.
%-traffic.lo %-stress.o: test_optimisation = -O1

include %D%/fuzz/Makefile.am
include %D%/unit/Makefile.am
include %D%/api/Makefile.am
include %D%/conformance/Makefile.am
include %D%/faults/Makefile.am
include %D%/gpu/Makefile.am
include %D%/network/Makefile.am
include %D%/libfabric/Makefile.am
include %D%/mpi/Makefile.am
include %D%/doubles/Makefile.am
include %D%/programs/Makefile.am

.PHONY: tests
tests: all
	$(MAKE) $(AM_MAKEFLAGS) $(check_LTLIBRARIES) $(check_PROGRAMS)

check-local: $(check_LTLIBRARIES) $(check_PROGRAMS)
	$(srcdir)/%D%/run . $(TEST_ARGUMENTS)
else
tests check-local:
	@echo "The tests need Catch2; on Debian, install catch2 and run configure again." >&2; exit 1
endif
