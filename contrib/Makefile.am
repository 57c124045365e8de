pkgconfigdir = $(libdir)/pkgconfig
pkgconfig_DATA = package/ferry.pc
cmakedir = $(libdir)/cmake/ferry
cmake_DATA = package/ferry-config.cmake package/ferry-config-version.cmake
CLEANFILES += $(pkgconfig_DATA) $(cmake_DATA)

# Paths are relative to the file itself, so that an installed tree can be moved.
package/%: %D%/package/%.in Makefile
	$(AM_V_GEN)$(MKDIR_P) package && sed -e 's|@VERSION[@]|$(VERSION)|' \
	    -e "s|@INCLUDEDIR_FROM_LIBDIR[@]|$$(realpath -ms --relative-to='$(libdir)' '$(includedir)')|" $< >$@

include %D%/openmpi/Makefile.am

EXTRA_DIST += %D%/gpu-bundle %D%/quickstart %D%/install-packages %D%/bench %D%/examples %D%/package %D%/softroce
