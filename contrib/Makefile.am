pkgconfigdir = $(libdir)/pkgconfig
pkgconfig_DATA = package/ferry.pc
cmakedir = $(libdir)/cmake/ferry
cmake_DATA = package/ferry-config.cmake package/ferry-config-version.cmake
CLEANFILES += $(pkgconfig_DATA) $(cmake_DATA)

# Paths are relative to the file itself, so that an installed tree can be moved.
package/%: %D%/package/%.in Makefile
	$(AM_V_GEN)$(MKDIR_P) package && sed -e 's|@VERSION[@]|$(VERSION)|' \
	    -e "s|@PREFIX_FROM_LIBDIR[@]|$$(realpath -ms --relative-to='$(libdir)' '$(prefix)')|" \
	    -e "s|@INCLUDEDIR_FROM_LIBDIR[@]|$$(realpath -ms --relative-to='$(libdir)' '$(includedir)')|" $< >$@

# bash loads a command's completion from the file of its name.
completionsdir = $(datadir)/bash-completion/completions
completions_DATA = package/ferry_check  package/ferry_info package/ferry_perf package/ferry_run
CLEANFILES += $(completions_DATA)
$(completions_DATA): %D%/package/completion.bash
	$(AM_V_GEN)$(MKDIR_P) package && cp -f $< $@

# A wide load of fields that were just stored one by one waits for all earlier stores, and so for a message's cache miss.
adapter_cxxflags = -fno-tree-vectorize -fno-plt

include %D%/libfabric/Makefile.am
include %D%/openmpi/Makefile.am

EXTRA_DIST += %D%/aarch64 %D%/gpu-bundle %D%/quickstart %D%/install-packages %D%/bench %D%/package %D%/softroce

examplesdir = $(docdir)/examples
dist_examples_DATA = \
	%D%/examples/CMakeLists.txt \
	%D%/examples/greeting.c \
	%D%/examples/hash_table.cpp \
	%D%/examples/key_value.cpp \
	%D%/examples/mca_btl_mirror.cpp \
	%D%/examples/mca_btl_socket.cpp \
	%D%/examples/own_bootstrap.cpp \
	%D%/examples/remote_call.cpp \
	%D%/examples/tickets.cpp
