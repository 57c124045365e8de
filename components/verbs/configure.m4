dnl ibv_query_gid_table came with rdma-core 32.
PKG_CHECK_MODULES([VERBS], [libibverbs >= 1.11], [],
  [ferry_missing="pkg-config finds no libibverbs of rdma-core 32 or later; on Debian, install libibverbs-dev"])
