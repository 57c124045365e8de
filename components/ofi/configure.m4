dnl Only libfabric's headers are built against; the library is opened when a job needs it.
PKG_CHECK_EXISTS([libfabric >= 1.11],
  [AC_SUBST([OFI_CPPFLAGS],
     ["$($PKG_CONFIG --cflags libfabric) -DFERRY_OFI_LIBDIR=\\\"$($PKG_CONFIG --variable=libdir libfabric)\\\""])],
  [ferry_missing="pkg-config finds no libfabric 1.11 or later; on Debian, install libfabric-dev"])
