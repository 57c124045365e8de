check_PROGRAMS += tests/bin/api
tests_bin_api_CPPFLAGS = $(test_cppflags)
tests_bin_api_LDADD = tests/libtraffic.la tests/libharness.la lib/libferry.la
tests_bin_api_LDFLAGS = -no-install
tests_bin_api_SOURCES = \
	%D%/archives.cpp \
	%D%/c_boundary.cpp \
	%D%/courier.cpp \
	%D%/diagnosis.cpp \
	%D%/futures.cpp \
	%D%/groups.cpp \
	%D%/handlers.cpp \
	%D%/idle_polls.cpp \
	%D%/jobs.cpp \
	%D%/large_messages.cpp \
	%D%/lifetimes.cpp \
	%D%/lookup.cpp \
	%D%/names.cpp \
	%D%/pair.hpp \
	%D%/protocols.cpp \
	%D%/rma.cpp \
	%D%/ugni.cpp
