# From Doxygen's tag file, gives each call, type and class a man page that opens its header's.
# Doxygen's own MAN_LINKS would also make pages such as size.3 and check.3.
BEGIN { FS = "[<>]" }

function alias(name,    file) {
    # The type gpuctx has the overview, and an enum may have no name.
    if (name == "gpuctx" || name !~ /^[a-z][a-z0-9_:]*$/)
        return
    file = ENVIRON["OUTPUT"] "/man3/" (name ~ /^gpuctx/ ? "" : "gpuctxx::") name ".3"
    print ".so man3/" page ".3" >file
    close(file)
}

$2 ~ /^compound / { in_group = /"group"/; page = "" }
!in_group { next }
$2 ~ /^member / { wanted = /"(function|typedef|enumeration)"/ }
$2 ~ /^class / && $3 !~ /^gpuctx_.*::/ { alias($3) }
$2 == "name" && page == "" { page = $3; next }
$2 == "name" && wanted { alias($3) }
