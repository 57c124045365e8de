#!/bin/sh
# Finds the components, then generates ./configure.
set -eu
cd "$(dirname "$0")"

aux=contrib/build-aux
mkdir -p $aux
: >$aux/components.m4
: >$aux/components.am
for folder in components/*/; do
    name=$(basename "$folder")
    for file in configure.m4 Makefile.am; do
        if [ ! -f "$folder$file" ]; then
            echo "autogen.sh: $folder has no $file; see ferry_component(7)" >&2
            exit 1
        fi
    done
    echo "FERRY_COMPONENT([$name], [m4_include([${folder}configure.m4])])" >>$aux/components.m4
    echo "include ${folder}Makefile.am" >>$aux/components.am
    echo "autogen.sh: found component $name"
done
autoreconf --install
