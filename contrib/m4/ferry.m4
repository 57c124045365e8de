dnl FERRY_SUMMARY(WHAT, STATE) adds a line to the summary that closes configure.
AC_DEFUN([FERRY_SUMMARY], [ferry_summary="$ferry_summary
$(printf '  %-22s %s' "$1" "$2")"])

dnl FERRY_COMPONENT(NAME, CHECKS) runs a component's configure.m4, which may set ferry_missing to the
dnl reason why it cannot be built, and defines the conditional BUILD_<NAME>.
AC_DEFUN([FERRY_COMPONENT], [
  AC_ARG_WITH([$1], [AS_HELP_STRING([--without-$1], [do not build the $1 component])])
  ferry_missing=
  AS_IF([test "$with_$1" = no], [ferry_missing="--without-$1"], [
    :
    $2
  ])
  AS_IF([test -n "$ferry_missing" && test "${with_$1:-no}" != no],
        [AC_MSG_ERROR([--with-$1 cannot be met: $ferry_missing])])
  AM_CONDITIONAL([BUILD_]m4_toupper([$1]), [test -z "$ferry_missing"])
  AS_IF([test -z "$ferry_missing"],
        [FERRY_SUMMARY([component $1], [yes])],
        [FERRY_SUMMARY([component $1], [no ($ferry_missing)])])
])

AC_DEFUN([FERRY_REQUIRE_CXX20], [
  CXX="$CXX -std=c++20"
  AC_MSG_CHECKING([whether $CXX has C++20])
  AC_COMPILE_IFELSE(
    [AC_LANG_PROGRAM([[#include <atomic>]], [[int word = 0; return std::atomic_ref{word}.load();]])],
    [AC_MSG_RESULT([yes])],
    [AC_MSG_RESULT([no])
     AC_MSG_ERROR([ferry needs a C++20 compiler, such as g++ 12])])
])

dnl FERRY_REQUIRE_PACKAGE(PREFIX, MODULE, DEBIAN-PACKAGE)
AC_DEFUN([FERRY_REQUIRE_PACKAGE],
  [PKG_CHECK_MODULES([$1], [$2], [], [AC_MSG_ERROR([ferry needs $2; on Debian, install $3 and pkg-config])])])

dnl FERRY_REQUIRE_HEADER(HEADER, DEBIAN-PACKAGE)
AC_DEFUN([FERRY_REQUIRE_HEADER],
  [AC_CHECK_HEADER([$1], [], [AC_MSG_ERROR([ferry needs <$1>; on Debian, install $2])], [ ])])

dnl Only the tests need Catch2, and either version 2 or 3 will do.
AC_DEFUN([FERRY_FIND_CATCH2], [
  PKG_CHECK_MODULES([CATCH2], [catch2], [have_catch2=yes], [have_catch2=no])
  AM_CONDITIONAL([HAVE_CATCH2], [test $have_catch2 = yes])
  AS_IF([test $have_catch2 = yes],
        [FERRY_SUMMARY([tests], [yes (Catch2 $($PKG_CONFIG --modversion catch2))])],
        [FERRY_SUMMARY([tests], [no (Catch2 is missing)])])
])

dnl Only PMIx's headers are built against; its library is opened when a launcher calls for it.
AC_DEFUN([FERRY_FIND_PMIX], [
  AC_ARG_WITH([pmix], [AS_HELP_STRING([--without-pmix], [do not join the jobs of mpirun, prterun and srun])])
  ferry_missing=
  AS_IF([test "$with_pmix" = no], [ferry_missing="--without-pmix"],
        [PKG_CHECK_EXISTS([pmix >= 3], [], [ferry_missing="pkg-config finds no pmix; on Debian, install libpmix-dev"])])
  AS_IF([test -n "$ferry_missing" && test "${with_pmix:-no}" != no],
        [AC_MSG_ERROR([--with-pmix cannot be met: $ferry_missing])])
  AS_IF([test -z "$ferry_missing"],
        [PMIX_CPPFLAGS="-DFERRY_HAVE_PMIX $($PKG_CONFIG --cflags-only-I pmix | sed 's/\(^\| \)-I/ -isystem /g')"
         PMIX_LIBDIR=$($PKG_CONFIG --variable=libdir pmix)
         FERRY_SUMMARY([PMIx], [yes ($($PKG_CONFIG --modversion pmix))])],
        [FERRY_SUMMARY([PMIx], [no ($ferry_missing)])])
  AC_SUBST([PMIX_CPPFLAGS])
  AC_SUBST([PMIX_LIBDIR])
  AM_CONDITIONAL([HAVE_PMIX], [test -z "$ferry_missing"])
])

dnl The libfabric provider needs the headers for providers, which libfabric installs from 1.17 on.
AC_DEFUN([FERRY_FIND_PROVIDER], [
  AC_ARG_WITH([provider], [AS_HELP_STRING([--without-provider], [do not build libferry-fi.so, the libfabric provider])])
  ferry_missing=
  AS_IF([test "$with_provider" = no], [ferry_missing="--without-provider"],
        [PKG_CHECK_MODULES([PROVIDER], [libfabric >= 1.17], [],
                           [ferry_missing="pkg-config finds no libfabric 1.17 or later; on Debian, install libfabric-dev"])])
  AS_IF([test -n "$ferry_missing" && test "${with_provider:-no}" != no],
        [AC_MSG_ERROR([--with-provider cannot be met: $ferry_missing])])
  AS_IF([test -z "$ferry_missing"],
        [FERRY_SUMMARY([libfabric provider], [yes ($($PKG_CONFIG --modversion libfabric))])],
        [FERRY_SUMMARY([libfabric provider], [no ($ferry_missing)])])
  AM_CONDITIONAL([HAVE_PROVIDER], [test -z "$ferry_missing"])
])

dnl A component of Open MPI is built against its internal headers, which differ between major versions.
AC_DEFUN([FERRY_FIND_OPENMPI], [
  AC_ARG_WITH([openmpi], [AS_HELP_STRING([--without-openmpi], [do not build mca_btl_ferry.so, for Open MPI])])
  ferry_missing=
  AS_IF([test "$with_openmpi" = no], [ferry_missing="--without-openmpi"],
        [PKG_CHECK_EXISTS([ompi-c >= 4.1 ompi-c < 5], [],
                          [ferry_missing="pkg-config finds no ompi-c 4.1; on Debian, install libopenmpi-dev"])])
  AS_IF([test -z "$ferry_missing"], [
    OPENMPI_CPPFLAGS=$($PKG_CONFIG --cflags-only-I ompi-c | sed 's/\(^\| \)-I/ -isystem /g')
    OPENMPI_CPPFLAGS="$OPENMPI_CPPFLAGS -isystem $($PKG_CONFIG --variable=includedir ompi-c)/openmpi"
    OPENMPI_LIBS="$($PKG_CONFIG --libs-only-L ompi-c) -lopen-pal"
    MPI_LIBS=$($PKG_CONFIG --libs ompi-c)
    ferry_saved_cppflags=$CPPFLAGS
    CPPFLAGS="$CPPFLAGS $OPENMPI_CPPFLAGS"
    AC_CHECK_HEADER([opal/mca/btl/btl.h], [],
                    [ferry_missing="Open MPI was installed without --with-devel-headers"], [ ])
    CPPFLAGS=$ferry_saved_cppflags
  ])
  AS_IF([test -n "$ferry_missing" && test "${with_openmpi:-no}" != no],
        [AC_MSG_ERROR([--with-openmpi cannot be met: $ferry_missing])])
  AS_IF([test -z "$ferry_missing"],
        [FERRY_SUMMARY([Open MPI component], [yes ($($PKG_CONFIG --modversion ompi-c))])],
        [FERRY_SUMMARY([Open MPI component], [no ($ferry_missing)])])
  AC_SUBST([OPENMPI_CPPFLAGS])
  AC_SUBST([OPENMPI_LIBS])
  AC_SUBST([MPI_LIBS])
  AM_CONDITIONAL([HAVE_OPENMPI], [test -z "$ferry_missing"])
])
