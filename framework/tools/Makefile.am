include framework/tools/run/Makefile.am
