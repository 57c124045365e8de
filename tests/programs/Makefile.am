check_PROGRAMS += tests/bin/launched_rank
tests_bin_launched_rank_SOURCES = %D%/launched_rank.cpp
tests_bin_launched_rank_LDADD = lib/libframework.la

check_PROGRAMS += tests/bin/crowd
tests_bin_crowd_SOURCES = %D%/crowd.cpp
tests_bin_crowd_LDADD = lib/libferry.la
tests_bin_crowd_LDFLAGS = -no-install

check_PROGRAMS += tests/bin/startup
tests_bin_startup_SOURCES = contrib/bench/startup.cpp
tests_bin_startup_LDADD = lib/libferry.la
tests_bin_startup_LDFLAGS = -no-install

EXTRA_PROGRAMS += tests/bin/hot_paths
tests_bin_hot_paths_SOURCES = %D%/hot_paths.c
tests_bin_hot_paths_LDADD = lib/libferry.la
tests_bin_hot_paths_LDFLAGS = -no-install

# The scripts that use these build them.
EXTRA_DIST += %D%/after_mpi_init.c %D%/bare_fabric.cpp
