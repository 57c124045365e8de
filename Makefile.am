# One Makefile builds everything. Products go to bin/, lib/ and lib/ferry/, as they will under the prefix,
# so that the tools find the plugins in a build tree just as they do when installed.
ACLOCAL_AMFLAGS = -I contrib/build-aux -I contrib/m4

AM_CPPFLAGS = -I$(srcdir)/framework/include -I$(srcdir)/framework $(FMT_CFLAGS) $(HWLOC_CFLAGS) $(PMIX_CPPFLAGS)
AM_CXXFLAGS = $(WARNINGS) -pthread -fvisibility=hidden -fvisibility-inlines-hidden

# A component sees only what is installed.
component_cppflags = -I$(srcdir)/framework/include
component_ldflags = -module -avoid-version -Wl,--version-script=$(srcdir)/components/exports.map

# So that an installed tree can be moved.
relocatable_ldflags = -Wl,-rpath,'$$ORIGIN'/$$(realpath -ms --relative-to='$(bindir)' '$(libdir)')

bin_PROGRAMS =
check_PROGRAMS =
pkglib_LTLIBRARIES =
noinst_LTLIBRARIES =
check_LTLIBRARIES =
dist_man_MANS =
CLEANFILES =
EXTRA_DIST = autogen.sh components/exports.map

include framework/Makefile.am
include framework/tools/Makefile.am
include contrib/build-aux/components.am
include contrib/Makefile.am
include man/Makefile.am
include tests/Makefile.am
