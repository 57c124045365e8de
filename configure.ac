AC_PREREQ([2.69])
AC_INIT([ferry], [0.1.0])
AC_CONFIG_SRCDIR([framework/include/ferry/ferry.h])
AC_CONFIG_AUX_DIR([contrib/build-aux])
AC_CONFIG_MACRO_DIRS([contrib/build-aux contrib/m4])
AM_INIT_AUTOMAKE([1.14 foreign subdir-objects tar-ustar -Wall -Wno-portability])
AM_SILENT_RULES([yes])

AC_PROG_CC
AC_PROG_CXX
AC_LANG([C++])
FERRY_REQUIRE_CXX20
LT_INIT([disable-static pic-only])
PKG_PROG_PKG_CONFIG

FERRY_REQUIRE_PACKAGE([FMT], [fmt >= 8], [libfmt-dev])
FERRY_REQUIRE_PACKAGE([HWLOC], [hwloc >= 2.1], [libhwloc-dev])
FERRY_REQUIRE_HEADER([ltdl.h], [libltdl-dev])
FERRY_REQUIRE_HEADER([CLI/Version.hpp], [libcli11-dev])
FERRY_REQUIRE_HEADER([nlohmann/json_fwd.hpp], [nlohmann-json3-dev])
FERRY_REQUIRE_HEADER([cereal/version.hpp], [libcereal-dev])
FERRY_FIND_CATCH2
FERRY_FIND_PMIX
FERRY_FIND_OPENMPI
FERRY_FIND_PROVIDER

AC_ARG_ENABLE([werror], [AS_HELP_STRING([--enable-werror], [treat warnings in ferry's source as errors])])
WARNINGS="-Wall -Wextra -Wconversion -Wshadow"
AS_IF([test "$enable_werror" = yes], [WARNINGS="$WARNINGS -Werror"])
AC_SUBST([WARNINGS])

m4_include([contrib/build-aux/components.m4])

AC_SUBST([CONFIGURE_ARGUMENTS], [$(printf %s "$ac_configure_args" | tr -d "\"'\\\\\$#")])
AC_CONFIG_FILES([Makefile])
AC_OUTPUT

AS_ECHO(["
ferry $PACKAGE_VERSION, for $prefix
$ferry_summary
"])
