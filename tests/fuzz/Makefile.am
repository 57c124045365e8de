check_LTLIBRARIES += tests/libparsers.la
tests_libparsers_la_CPPFLAGS = $(test_cppflags)
tests_libparsers_la_SOURCES = \
	%D%/archive.cpp \
	%D%/setup.cpp \
	%D%/targets.cpp %D%/targets.hpp \
	%D%/traffic.cpp

# It needs clang, so it is built only on request.
EXTRA_PROGRAMS = tests/bin/fuzzer
tests_bin_fuzzer_SOURCES = %D%/libfuzzer.cpp
tests_bin_fuzzer_CPPFLAGS = $(test_cppflags)
tests_bin_fuzzer_LDADD = tests/libparsers.la lib/libframework.la
tests_bin_fuzzer_LDFLAGS = -fsanitize=fuzzer

EXTRA_DIST += %D%/run
