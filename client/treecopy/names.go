package treecopy

import (
	"path"
	"path/filepath"
	"slices"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"
)

// escapes reports whether an entry's name could lead out of the folder that it is saved in.
func escapes(name string) bool {
	local := filepath.FromSlash(name)
	return !filepath.IsLocal(local) || slices.Contains(strings.Split(local, string(filepath.Separator)), "..")
}

// linkEscapes reports whether a link could lead out of that folder. It allows ".."
// only at the target's start. After a name, which may be another link, the text no
// longer shows where it leads.
func linkEscapes(name, target string) bool {
	depth := strings.Count(name, "/")
	parts := slices.DeleteFunc(strings.Split(target, "/"), func(part string) bool { return part == "" || part == "." })
	for ; len(parts) > 0 && parts[0] == ".."; parts = parts[1:] {
		depth--
	}
	return path.IsAbs(target) || depth < 0 || len(parts) > 0 && escapes(strings.Join(parts, "/"))
}

// collisionKey is the same for names that some file systems take for one: they
// differ in case, or in how an accent is encoded.
func collisionKey(name string) string {
	if !utf8.ValidString(name) {
		return name
	}
	return norm.NFC.String(strings.ToLower(strings.ToUpper(name)))
}
