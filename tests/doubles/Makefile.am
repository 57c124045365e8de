check_LTLIBRARIES += tests/plugins/odd_plugins.la
tests_plugins_odd_plugins_la_CPPFLAGS = $(component_cppflags)
tests_plugins_odd_plugins_la_LDFLAGS = $(component_ldflags) -rpath /nowhere
tests_plugins_odd_plugins_la_SOURCES = %D%/odd_plugins.cpp
