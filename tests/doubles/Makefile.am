check_LTLIBRARIES += tests/plugins/odd_plugins.la
tests_plugins_odd_plugins_la_CPPFLAGS = $(component_cppflags)
tests_plugins_odd_plugins_la_LDFLAGS = $(component_ldflags) -rpath /nowhere
tests_plugins_odd_plugins_la_SOURCES = %D%/odd_plugins.cpp

if BUILD_OFI
check_LTLIBRARIES += tests/doubles/libfabric_double.la
tests_doubles_libfabric_double_la_CPPFLAGS = $(component_cppflags) $(OFI_CPPFLAGS)
tests_doubles_libfabric_double_la_LDFLAGS = -module -avoid-version -rpath /nowhere
tests_doubles_libfabric_double_la_SOURCES = \
	%D%/fabric/counters.hpp %D%/fabric/endpoint.cpp %D%/fabric/library.cpp %D%/fabric/nic.cpp %D%/fabric/objects.hpp
endif

if BUILD_VERBS
check_LTLIBRARIES += tests/doubles/verbs_double.la
tests_doubles_verbs_double_la_CPPFLAGS = $(component_cppflags) $(VERBS_CFLAGS)
tests_doubles_verbs_double_la_LDFLAGS = -module -avoid-version -rpath /nowhere
tests_doubles_verbs_double_la_SOURCES = %D%/verbs/adapter.hpp %D%/verbs/interposer.cpp
endif
