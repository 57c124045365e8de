include framework/tools/check/Makefile.am
include framework/tools/info/Makefile.am
include framework/tools/perf/Makefile.am
include framework/tools/run/Makefile.am
