# Doxygen's input filter, with markup.awk: prints a header's public declarations, each under its
# comment. It relies on clang-format's layout.
#
# A comment above covers the declarations down to the next blank line or comment, the overloads
# that follow them (but not constructors), and as many as it counts with "these two" or the like.

function read_line() {
    if ((getline) <= 0) {
        print FILENAME ": a comment or a declaration does not end" >"/dev/stderr"
        failed = 1
        exit 1
    }
}

# Takes the comment that starts on this line out of it.
function take_comment(    code, text) {
    code = substr($0, 1, index($0, "/*") - 1)
    text = substr($0, length(code) + 3)
    sub(/^ /, "", text)
    while (text !~ /\*\/ *$/) {
        read_line()
        if ($0 !~ /^ *\*\//)
            sub(/^ *(\* ?)?/, "")
        text = text "\n" $0
    }
    sub(/[ \n]*\*\/ *$/, "", text)
    sub(/ +$/, "", code)
    $0 = code
    return text ~ /^(NOLINT|clang-format)/ ? "" : text
}

# Reads up to the end of a declaration, or the brace that opens a type. Drops a function's body.
function take_declaration(    code, closer) {
    for (trailing = ""; ; read_line()) {
        if (/\/\*/)
            trailing = trailing take_comment()
        sub(/ *\/\/ NOLINT.*/, "")
        if (/^ *\{$/ && code ~ /\)/ && code !~ class_head) {
            closer = $0
            sub(/\{/, "}", closer)
            while ($0 != closer)
                read_line()
            return code " {}"
        }
        code = code " " $0
        if (code ~ /^ #/ ? !sub(/\\$/, "", code) : /[;{]$/ || scope[depth] == "enum")
            return code
    }
}

function name_of(code) {
    gsub(/__attribute__\(\(([^()]|\([^()]*\))*\)\)|\[\[[a-z_]*\]\]|GPUCTX_API/, "", code)
    sub(/^ *template <[^>]*>/, "", code)
    sub(/^ *#define|^ *(typedef )?(class|struct|enum)( |$)/, "", code) && sub(/^ +/, "", code)
    if (match(code, /operator[^(]*/))
        return substr(code, RSTART, RLENGTH)
    if (match(code, /^[^(]*\(\*/))
        code = substr(code, RLENGTH + 1)
    sub(/ *([[(){;=,]| :| final).*/, "", code)
    sub(/.*[ *&]/, "", code)
    return code
}

# Callers neither pass these template arguments nor see what keeps a type from being deduced.
function without_detail(code,    type) {
    gsub(/typename [A-Za-z]+ = detail::[a-z_]+(, )?/, "", code)
    sub(/template <>/, "", code)
    while (match(code, /typename detail::exactly<[A-Za-z]+>::type/)) {
        type = substr(code, RSTART, RLENGTH)
        gsub(/.*<|>.*/, "", type)
        code = substr(code, 1, RSTART - 1) type substr(code, RSTART + RLENGTH)
    }
    return code
}

function add(code) {
    codes[++count] = code
    shown[count] = code ~ /^#/ || !detail
}

function declare(code, name,    is_overload) {
    is_overload = name == last_name && name != scope[depth]
    if (!adjacent && !is_overload && promised <= 0)
        comment = 0
    last_name = name
    promised--
    adjacent = 1
    if (hidden[depth] || name ~ /_$/)
        return
    add(without_detail(code))
    above[count] = comment
    beside[count] = trailing
    grouped[count] = !depth || code ~ /\{$/
    if (!detail)
        has_public = 1
    if (comment && !((comment, name) in covers)) {
        covers[comment, name]
        covered[comment] = covered[comment] (covered[comment] == "" ? "" : ", ") "`" name "`"
    }
}

# `int a, b;` becomes two members, or only the last would get the comment.
function declare_members(code,    parts, n, i, type) {
    sub(/;$/, "", code)
    n = split(code, parts, ",")
    type = parts[1]
    sub(/\**[a-z_0-9]+(\[.*| =.*)?$/, "", type)
    for (i = 1; i <= n; i++)
        declare((i > 1 ? type : "") parts[i] ";", name_of(parts[i]))
}

# A base class in `detail` has no page, so its public members are shown as the heir's.
function inherit(base,    i) {
    add("public:")
    for (i = first_member[base]; i <= last_member[base]; i++) {
        add(codes[i])
        above[count] = above[i]
        beside[count] = beside[i]
    }
}

function open_type(code,    name, base) {
    name = name_of(code)
    if (match(code, /: public detail::[a-z_]+/)) {
        base = substr(code, RSTART + 17, RLENGTH - 17)
        code = substr(code, 1, RSTART - 1) "{"
    }
    declare(code, name)
    depth++
    scope[depth] = code ~ /enum / ? "enum" : name
    dropped[depth] = hidden[depth - 1] || name ~ /_$/
    hidden[depth] = dropped[depth] || (code ~ /class / && code !~ /enum /)
    first_member[name] = count + 1
    comment = 0
    if (base != "")
        inherit(base)
}

BEGIN {
    class_head = "^ *(template <[^>]*> +)?(class|struct) "
    numbers["two"] = 2; numbers["three"] = 3; numbers["four"] = 4
    depth = 0
}

/^ *\/\*/ {
    text = take_comment()
    if (introduction == "") {
        introduction = text
    } else if (text != "") {
        comments[comment = ++comment_count] = text
        gsub(/\n/, " ", text)
        match(text, /[Tt]hese [a-z]+/)
        promised = numbers[substr(text, RSTART + 6, RLENGTH - 6)]
        adjacent = 1
    }
    next
}

/^$/ { adjacent = 0; next }
/^GPUCTX_(BEGIN|END)_DECLS/ { next }

/^#/ {
    name = $2
    sub(/\(.*/, "", name)
    is_constant = $1 == "#define" && NF > 2 && name ~ /^GPUCTX_/
    code = substr(take_declaration(), 2)
    if (is_constant && name !~ /_$/)
        declare(code, name)
    else
        add(code)
    if (code ~ /^#define/ && name ~ /_$/)
        comment = 0
    next
}

# Users do not name an inline namespace.
/^(inline )?namespace / {
    namespaces[++nesting] = /^inline/ ? "inline" : $2 ~ /detail$/ ? "detail" : "public"
    if (namespaces[nesting] == "public")
        add("namespace " $2 " {")
    detail += namespaces[nesting] == "detail"
    has_private = has_private || detail
    comment = 0
    read_line()
    next
}

/^\} \/\/ namespace/ {
    if (namespaces[nesting] == "public")
        add("}")
    detail -= namespaces[nesting--] == "detail"
    next
}

/^ *(public|protected|private):/ {
    hidden[depth] = dropped[depth] || !/public/
    if (!hidden[depth])
        add($0)
    comment = 0
    next
}

/^ *\}/ {
    last_member[scope[depth]] = count
    comment = 0
    if (dropped[depth--])
        next
    # Doxygen loses the members that are declared along with their type.
    if (depth && sub(/^ *\} /, "struct " scope[depth + 1] " ")) {
        add("};")
        declare_members(take_declaration())
    } else {
        add($0)
    }
    next
}

{
    code = take_declaration()
    has_private = 1
    if (code ~ /\{$/)
        open_type(code)
    else if (depth && code ~ /^[^(<]*,[^(<]*;$/)
        declare_members(code)
    else
        declare(code, name_of(code))
}

END {
    # A header that declares only the library's own things gets no page.
    if (failed || (has_private && !has_public))
        exit failed
    header = FILENAME
    sub(/.*\//, "", header)
    group = "gpuctx_" header
    sub(/\./, "_", group)
    print group_block(group, header, introduction)
    for (i = 1; i <= count; i++) {
        if (!shown[i])
            continue
        text = comments[above[i]]
        if (covered[above[i]] ~ /,/)
            text = "For " covered[above[i]] ": " text
        if (beside[i] != "")
            text = beside[i] (text == "" ? "" : "\n\n" text)
        if (text != "" || grouped[i])
            print "/** " (grouped[i] ? "@ingroup " group "\n\n" : "") markup(text) " */"
        print codes[i]
    }
}
