check_LTLIBRARIES += tests/libfamily.la
tests_libfamily_la_SOURCES = %D%/family.cpp %D%/family.hpp
tests_libfamily_la_CPPFLAGS = $(test_cppflags)

check_PROGRAMS += tests/bin/faults
tests_bin_faults_CPPFLAGS = $(test_cppflags)
tests_bin_faults_LDADD = tests/libfamily.la tests/libtraffic.la tests/libharness.la lib/libferry.la
tests_bin_faults_LDFLAGS = -no-install
tests_bin_faults_SOURCES = \
	%D%/allocations.cpp \
	%D%/departures.cpp \
	%D%/early.cpp \
	%D%/ends.cpp \
	%D%/forks.cpp \
	%D%/guest.cpp \
	%D%/hosts.cpp \
	%D%/kills.cpp \
	%D%/objects.cpp \
	%D%/peers.cpp \
	%D%/protocols.cpp \
	%D%/random/accesses.hpp \
	%D%/random/messages.hpp \
	%D%/random/mix.cpp \
	%D%/random/player.hpp \
	%D%/random/windows.hpp
