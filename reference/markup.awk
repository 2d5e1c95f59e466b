# Turns the plain text of a comment into Doxygen's markup, for filter.awk.

function escaped(text) {
    gsub(/[\\@&$#<>%]|--/, "\\\\&", text)
    gsub(/"/, "\\&quot;", text)
    return text
}

# Doxygen warns of a link to a name that no header declares.
function linked(text,    out, name) {
    while (match(text, /[A-Za-z0-9_]+/)) {
        name = substr(text, RSTART, RLENGTH)
        out = out substr(text, 1, RSTART - 1)
        text = substr(text, RSTART + RLENGTH)
        out = out (name ~ /^gpuctx_[a-z0-9_]*[a-z0-9]$/ ? "#" : "") name
    }
    return out text
}

# Backticks may span lines, so `in_code` outlasts the call.
function prose(line,    parts, n, i, out) {
    n = split(linked(escaped(line)), parts, "`")
    out = parts[1]
    for (i = 2; i <= n; i++)
        out = out ((in_code = !in_code) ? "<tt>" : "</tt>") parts[i]
    return out
}

# An example is indented by four spaces, after an empty line.
function markup(text,    lines, n, i, out, in_example) {
    in_code = 0
    n = split(text, lines, "\n")
    for (i = 1; i <= n; i++) {
        if (!in_example && lines[i] ~ /^    / && lines[i - 1] == "") {
            out = out "@code\n"
            in_example = 1
        }
        out = out (in_example ? substr(lines[i], 5) : prose(lines[i])) "\n"
        if (in_example && lines[lines[i + 1] == "" ? i + 2 : i + 1] !~ /^    /) {
            out = out "@endcode\n"
            in_example = 0
        }
    }
    return out
}

# A header's page. The first sentence of its introduction is the summary.
function group_block(group, header, introduction,    end) {
    end = match(introduction, /\.([ \n]|$)/) ? RSTART : length(introduction)
    return "/** @defgroup " group " gpuctx/" header "\n@ingroup gpuctx\n" \
        "@brief " markup(substr(introduction, 1, end)) "\n" \
        "@code\n#include <gpuctx/" header ">\n@endcode\n\n" \
        markup(substr(introduction, end + 2)) "*/"
}
