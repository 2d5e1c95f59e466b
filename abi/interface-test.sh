#!/bin/bash
# Shows what abi/interface accepts and refuses, on a small library that each case changes.
here=$(cd "$(dirname "$0")" && pwd)
. "$here/../tests/install/cases.bash"
cd "$work" || exit 99

mkdir -p release/{abi/1.0,include/gpuctx,lib}
cat >release/include/gpuctx/event.h <<'END'
typedef struct handle handle;
typedef enum kind { PLAIN, TIMED } kind;
typedef struct info { long struct_size; long held; long live; int last; } info;
typedef struct item { long bytes; } item;
END
# Named like the public header, which is what abidw cannot tell apart.
cat >release/lib/event.h <<'END'
struct inner { int secret; };
struct handle { struct inner inner; };
END
cat >release/lib/calls.c <<'END'
#include <gpuctx/event.h>
#include "event.h"
int get(handle *self, info *out) { return self && out; }
int put(item *items, kind how) { return items && how; }
int spare(void) { return 0; }
END

# interface ACTION TREE
interface() {
    "${CC:-cc}" -g -shared -fPIC -I"$2/include" "$2/lib/calls.c" -o "$2/library.so" &&
        bash "$here/interface" "$1" "$2/library.so" "$2"
}

# change SED-SCRIPT: makes the tree `changed`.
change() {
    rm -rf changed && cp -r release changed &&
        sed -i "$1" changed/include/gpuctx/event.h changed/lib/* && ! diff -rq release changed
}

unnoticed() {
    change "$1" && interface check changed && interface update changed &&
        ! grep -E 'inner|secret' changed/abi/libgpuctx.abi
}

accepted_once_recorded() {
    change "$1" && ! interface check changed && interface update changed && interface check changed
}

refused_though_recorded() {
    change "$1" && interface update changed && ! interface check changed 2>why &&
        grep 'breaks programs that were built against 1.0' why
}

refused_without_a_release() {
    rm -r release/abi/1.0 && ! interface check release
}

interface update release && cp release/abi/libgpuctx.abi release/abi/1.0 || exit 99
grow='s/int last;/& long more;/'
try "a handle's struct changes" unnoticed 's/int secret;/long secret[9];/'
try "a new call" accepted_once_recorded 's/^int spare.*/& int fresh(void) { return 1; }/'
try "a struct with a struct_size grows at its end" accepted_once_recorded "$grow"
try "a call is removed" refused_though_recorded '/spare/d'
try "a call gains a parameter" refused_though_recorded 's/spare(void)/spare(int more)/'
try "an enumerator changes its value" refused_though_recorded 's/PLAIN, TIMED/TIMED, PLAIN/'
try "members swap places" refused_though_recorded 's/long held; long live;/long live; long held;/'
try "a member is inserted" refused_though_recorded 's/long held;/long more; &/'
try "a member is added in the padding" refused_though_recorded 's/int last;/& int more;/'
try "a struct grows and a member changes" refused_though_recorded "$grow; s/long held/double held/"
try "a struct without a struct_size grows" refused_though_recorded 's/long bytes;/& long more;/'
try "a public struct becomes opaque" refused_though_recorded 's/item { long bytes; }/item/'
try "no release is described" refused_without_a_release
finish
