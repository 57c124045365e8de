check_PROGRAMS += tests/bin/launched_rank
tests_bin_launched_rank_SOURCES = %D%/launched_rank.cpp
tests_bin_launched_rank_LDADD = lib/libframework.la
