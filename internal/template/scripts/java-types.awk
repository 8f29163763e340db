# Outlines a Java source file, in four lines: its public top-level type, the class
# that holds main, the class to run if none seems to, and all its top-level types.
# Each but the first is qualified as for the JVM.

function token(t) {
	if (expect == "package") {
		if (t == ";") { package = package "."; expect = "" } else package = package t
	} else if (expect == "name" && t ~ word) {
		pending = (depth in type ? type[depth] "$" : package) t
		# A type inside a method has no name that can be run.
		if (depth > 0 && !(depth in type)) pending = ""
		else if (depth == 0) {
			tops = tops " " pending
			if (first == "") first = pending
			if (head ~ / public /) { public_name = t; first = pending }
		}
		simple[t] = pending
		expect = ""
	} else if (t == "{") {
		delete type[++depth]
		if (pending != "") {
			type[depth] = pending
			is_interface[depth] = head ~ / interface /
			types[++count] = pending
			parents = head
			while (gsub(/ <[^<>]*>/, "", parents)) {}
			if (match(parents, / extends [^ ]+/)) base[pending] = substr(parents, RSTART + 9, RLENGTH - 9)
		} else if ((depth - 1) in type && head ~ / static / && (head ~ / public / || is_interface[depth - 1]) &&
			head ~ / void main \( [^,]*String [^,]*(\[|\. \. \.)[^,]*\) /) {
			declares[type[depth - 1]] = 1
		}
		head = " "; pending = expect = ""
	} else if (t == "}") {
		delete type[depth--]
		head = " "; pending = expect = ""
	} else if (t == ";") {
		head = " "; pending = expect = ""
	} else {
		if (t == "package" && depth == 0) expect = "package"
		else if (t ~ /^(class|interface|enum|record)$/ && previous != "." && pending == "") expect = "name"
		else expect = ""
		if (length(head) < 2000) head = head t " "
	}
	previous = t
}

function has_main(name, steps) {
	for (steps = 0; name != "" && steps < count; steps++) {
		if (name in declares) return 1
		name = simple[base[name]]
	}
	return 0
}

BEGIN { head = " "; depth = 0; word = "^([A-Za-z0-9_$]|[^\001-\177])" }

{
	n = length($0)
	for (i = 1; i <= n; i++) {
		c = substr($0, i, 1)
		if (closer != "") {
			# This is a comment or a literal, which closer ends.
			if (c == "\\" && closer != "*/") i++
			else if (substr($0, i, length(closer)) == closer) { i += length(closer) - 1; closer = "" }
		} else if (c ~ word) {
			for (start = i; substr($0, i + 1, 1) ~ word; i++) {}
			token(substr($0, start, i - start + 1))
		} else if (substr($0, i, 2) == "//") break
		else if (substr($0, i, 2) == "/*") { closer = "*/"; i++ }
		else if (substr($0, i, 3) == "\"\"\"") { closer = "\"\"\""; i += 2 }
		else if (c == "\"" || c == "'") closer = c
		else if (c !~ /[ \t\r\f]/) token(c)
	}
}

END {
	if (has_main(package "Main")) main = package "Main"
	else if (has_main(first)) main = first
	for (i = 1; main == "" && i <= count; i++) if (types[i] in declares) main = types[i]
	if (index(tops " ", " " package "Main ")) {
		first = package "Main"
		# It may inherit main from another file.
		if (main == "" && first in base) main = first
	}
	print public_name; print main; print first; print tops " "
}
