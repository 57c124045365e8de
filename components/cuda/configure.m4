dnl Only the Toolkit's <cuda.h> is built against; the driver is the one that the program has loaded.
dnl --with-cuda=PREFIX names the Toolkit.
AS_CASE([$with_cuda],
  [''|yes], [ferry_cuda_prefixes="$CUDA_HOME $CUDA_PATH /usr/local/cuda /opt/cuda /usr"],
  [ferry_cuda_prefixes=$with_cuda])
ferry_missing="there is no include/cuda.h of CUDA 12 or later in $(echo $ferry_cuda_prefixes); use --with-cuda=PREFIX"
for ferry_prefix in $ferry_cuda_prefixes; do
  ferry_version=$(sed -n 's/^@%:@define CUDA_VERSION  *//p' "$ferry_prefix/include/cuda.h" 2>/dev/null)
  AS_IF([test "${ferry_version:-0}" -ge 12000], [
    ferry_missing=
    CUDA_CPPFLAGS=-DFERRY_HAVE_CUDA
    test "$ferry_prefix" = /usr || CUDA_CPPFLAGS="$CUDA_CPPFLAGS -isystem $ferry_prefix/include"
    break])
done
AC_SUBST([CUDA_CPPFLAGS])
