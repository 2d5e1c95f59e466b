# Puts one of Doxygen's man pages in the usual form, with no date.

# The overview's list of headers is held back, to come after its text.
function put(text) {
    if (in_headers)
        headers = headers text "\n"
    else
        print text
}

function section(title) {
    if (in_entry)
        put(".RE")
    in_entry = 0
    class_name = class_template = ""
    put(".SH \"" title "\"")
}

function without(text, part,    at) {
    at = part == "" ? 0 : index(text, part)
    return at ? substr(text, 1, at - 1) substr(text, at + length(part)) : text
}

/^\.TH / {
    page = $2
    gsub(/"/, "", page)
    header = page == "gpuctx" ? "gpuctx_h" : without(page, "gpuctx_")
    match(header, /_[a-z]+$/)
    header = substr(header, 1, RSTART - 1) "." substr(header, RSTART + 1)
    put(".TH " page " 3 \"\" \"libgpuctx " ENVIRON["VERSION"] "\" \"libgpuctx reference\"")
    next
}

/^\.SH / { in_name = in_members = in_headers = 0 }

# whatis reads one line, so the summary takes the place of the title.
/^\.SH NAME/ { put($0); in_name = 1; next }
in_name {
    in_summary += sub(/^ \\- /, page " \\- ")
    if (in_summary && /./)
        put($0)
    next
}

# The description has the #include for the HTML's sake.
/^\.SH SYNOPSIS/ { put($0 "\n.B #include <gpuctx/" header ">"); next }
/^#include </ && page != "gpuctx" && !includes++ { getline; next }

/^\.SS "(Modules|Topics)"/ { in_headers = 1; next }
in_headers && sub(/^\.RI "\\fBgpuctx\//, ".TP\n.BR gpuctx_") {
    sub(/\\&\./, "_")
    sub(/\\fP.*/, " (3)")
}
in_headers && /^\.(in|ti|br)/ { next }

/^\.SH "Author"/ {
    section(page == "gpuctx" ? "HEADERS" : "SEE ALSO")
    printf "%s", page == "gpuctx" ? headers : ".BR gpuctx (3)\n"
    exit
}
/^\.SH "Detailed Description"/ { section("DESCRIPTION"); past_synopsis = 1; next }
/^\.SH "(Class|Constructor|Member|Friends).* Documentation"/ { next }
/^\.SH ".* Documentation"/ {
    section(/Macro/ ? "MACROS" : /Typedef/ ? "TYPES" : /Enum/ ? "ENUMERATIONS" : \
        /Function/ ? "FUNCTIONS" : "VARIABLES")
    next
}
/^\.SH "(class|struct) / {
    gsub(/^\.SH "|"$/, "")
    section($0)
    class_name = $2
    next
}

# A class's list of members repeats the entries that follow it.
/^\.RI "\\fB(Public|Static Public|Classes|Friends)/ { in_members = 1 }
in_members { next }

# Doxygen breaks a class template's first line in two, and runs it into the text.
/^\.SS "template<[^"]*$/ {
    class_template = substr($0, 6)
    put("\\fB" class_template)
    do getline; while (!/"/)
    class_name = $0
    gsub(/^[a-z]+ |".*/, "", class_name)
    sub(/"/, "\\fR\n.PP\n")
}

# A declaration, without the class that it is listed under. As headings, those with no comment
# would run into each other.
past_synopsis && /^\.SS / {
    gsub(/^\.SS "|"$|\\f[BCIPR]/, "")
    gsub(/ +/, " ")
    gsub(/\], /, "] ")
    gsub(/ \[(inline|constexpr|static)\]/, "")
    if (class_template != "")
        sub(/^template<[^>]*> /, "")
    put((in_entry ? ".RE\n" : "") ".PP\n\\fB" without($0, class_name == "" ? "" : class_name "::") \
        "\\fR\n.RS 4")
    in_entry = 1
    next
}

/^\.(nf|fi)/ { in_example = /nf/ }
/^ *$/ && !in_example { ends_paragraph = after_text; next }

# Fonts do not nest in roff, and a terminal has no font for code.
{
    gsub(/\\fC/, "\\fI")
    gsub(/\\fP/, "\\fR")
    after_text = !/^\./
    put((ends_paragraph && after_text ? ".PP\n" : "") $0)
    ends_paragraph = 0
}
