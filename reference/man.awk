# Puts one of Doxygen's man pages in the usual form, with no date.

function heading(text) {
    print ".SH \"" text "\""
}

/^\.TH / {
    page = $2
    gsub(/"/, "", page)
    print ".TH " page " 3 \"\" \"libgpuctx " ENVIRON["VERSION"] "\" \"libgpuctx reference\""
    next
}

# whatis reads one line, so the summary takes the place of the title.
/^\.SH NAME/ { print; in_name = 1; next }
in_name && /^\.SH / { in_name = 0 }
in_name {
    if (sub(/^ \\- /, ""))
        printf "%s \\- ", page
    else if (!in_summary)
        next
    in_summary = 1
    if (/./)
        print
    next
}

/^\.SH "Author"/ {
    if (page != "gpuctx") {
        heading("SEE ALSO")
        print ".BR gpuctx (3)"
    }
    exit
}

# A class's list of members repeats the entries that follow it.
/^\.RI "\\fB(Public|Static Public|Data Fields|Friends)/ { in_list = 1 }
/^\.SH / { in_list = 0; in_headers = 0 }
in_list { next }
/^\.SH "(Class|Data Structure|Constructor|Member|Field|Friends).* Documentation"/ { next }

# The overview lists the headers by their pages' names.
/^\.SS "(Modules|Topics)"/ { $0 = ".SS Headers"; in_headers = 1 }
in_headers && sub(/^\.RI "\\fBgpuctx\//, ".sp\n.BR gpuctx_") { sub(/\\&\./, "_"); sub(/\\fP.*/, " (3)") }

/^\.SH "Detailed Description"/ { heading("DESCRIPTION"); next }
/^\.SH ".* Documentation"/ {
    heading(/Macro/ ? "MACROS" : /Typedef/ ? "TYPES" : /Enum/ ? "ENUMERATIONS" : \
        /Function/ ? "FUNCTIONS" : "VARIABLES")
    next
}

# Doxygen breaks the heading of a class template in two, and runs it into the text.
/^\.SS "template<[^"]*$/ {
    head = $0
    do getline; while (!/"/)
    $0 = head " " substr($0, 1, index($0, "\"")) "\n" substr($0, index($0, "\"") + 1)
}

# Fonts do not nest in roff, and a terminal has no font for code.
/^\.SS / { gsub(/\\f[BCIPR]/, "") }
{
    gsub(/\\fC/, "\\fI")
    gsub(/\\fP/, "\\fR")
    print
}
