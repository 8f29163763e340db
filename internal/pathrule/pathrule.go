// Package pathrule owns the meaning of a template's path rules. It judges clean,
// absolute paths as text: resolving links is its caller's work.
package pathrule

import (
	"path"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"
)

// The names of the rules, as denials give them.
const (
	RuleAllow      = "paths.allow"
	RuleDeny       = "paths.deny"
	RuleReadOnly   = "paths.read_only"
	RuleExtensions = "paths.extensions"
	RuleLinks      = "paths.links"
	RuleOverwrite  = "paths.overwrite"
	RuleShadowing  = "commands.shadowing"
)

// Rules say which files callers may reach. The zero value allows all.
type Rules struct {
	Allow       []string `json:"allow,omitempty"`
	Deny        []string `json:"deny,omitempty"`
	ReadOnly    []string `json:"read_only,omitempty"`
	Extensions  []string `json:"extensions,omitempty"`
	NoLinks     bool     `json:"no_links,omitempty"`
	NoOverwrite bool     `json:"no_overwrite,omitempty"`
	// NoPrograms keeps callers from adding, replacing or removing what a command
	// could resolve to, or load from the system.
	NoPrograms bool `json:"no_programs,omitempty"`
	// Workdir is where relative patterns start.
	Workdir string `json:"workdir,omitempty"`
}

// In returns the rules for a cell with this working folder. r may be nil.
func (r *Rules) In(workdir string) *Rules {
	if r == nil {
		return nil
	}
	placed := *r
	placed.Workdir = workdir
	return &placed
}

// Denial is the breach of a rule.
type Denial struct{ Rule, Reason string }

func (d *Denial) Error() string { return d.Reason }

func deny(rule, reason string) error { return &Denial{rule, reason + " (" + rule + ")"} }

// File is what the rules ask about a file besides its path.
type File struct {
	Folder, Link bool
	Mode         uint32
}

// Named judges a path as the caller wrote it, before any link is followed.
func (r *Rules) Named(name string, changing bool) error {
	if pattern := r.covering(r.Deny, name); pattern != "" {
		return deny(RuleDeny, "it is denied by the pattern "+pattern)
	}
	if pattern := r.covering(r.ReadOnly, name); changing && pattern != "" {
		return deny(RuleReadOnly, "it is read-only by the pattern "+pattern)
	}
	return nil
}

// Followed judges that a name led to another path.
func (r *Rules) Followed(name, full string) error {
	if r.NoLinks && name != full {
		return deny(RuleLinks, "links are not followed")
	}
	return nil
}

// See judges reading a file or describing it. A folder can be seen if an allowed path may lie in it.
func (r *Rules) See(full string, folder bool) error {
	if err := r.Named(full, false); err != nil {
		return err
	}
	leads := func(pattern string) bool { return matchesAnywhere(pattern) || r.leadsTo(pattern, full) }
	if len(r.Allow) > 0 && r.covering(r.Allow, full) == "" && (!folder || !slices.ContainsFunc(r.Allow, leads)) {
		return r.notAllowed()
	}
	ends := func(extension string) bool { return strings.HasSuffix(path.Base(full), extension) }
	if len(r.Extensions) > 0 && !folder && !slices.ContainsFunc(r.Extensions, ends) {
		return deny(RuleExtensions, "its name must end in one of "+strings.Join(r.Extensions, ", "))
	}
	return nil
}

func (r *Rules) notAllowed() error {
	return deny(RuleAllow, "it is outside the allowed paths "+strings.Join(r.Allow, ", "))
}

// Put judges giving a file this path.
func (r *Rules) Put(full string, f File) error {
	if err := r.change(full, f); err != nil || !f.Link {
		return err
	}
	// With a link for one of its folders, a protected path would show a file of the caller's.
	leads := func(pattern string) bool { return !matchesAnywhere(pattern) && r.leadsTo(pattern, full) }
	switch {
	case r.NoLinks:
		return deny(RuleLinks, "links cannot be made")
	case slices.ContainsFunc(r.Deny, leads):
		return deny(RuleDeny, "a link cannot stand where a denied path may lie")
	case slices.ContainsFunc(r.ReadOnly, leads):
		return deny(RuleReadOnly, "a link cannot stand where a read-only path may lie")
	}
	return nil
}

// Take judges changing, replacing, moving or removing the file that has this path.
func (r *Rules) Take(full string, f File) error {
	if err := r.change(full, f); err != nil {
		return err
	}
	switch {
	case r.NoOverwrite && !f.Folder:
		return deny(RuleOverwrite, "a file that exists cannot be changed, moved or removed")
	case len(r.Allow) > 0 && r.covering(r.Allow, full) == "" && !slices.ContainsFunc(r.Allow, matchesAnywhere):
		return r.notAllowed() // a folder that is only on the way
	}
	return nil
}

func (r *Rules) change(full string, f File) error {
	if err := r.Named(full, true); err != nil {
		return err
	}
	switch err := r.See(full, f.Folder); {
	case err != nil || !r.NoPrograms:
		return err
	case !within("/tmp", full) && (r.Workdir == "/" || !within(r.Workdir, full)):
		return deny(RuleShadowing, "the template restricts commands, so files can be changed only in the working folder and /tmp")
	case f.Link:
		return deny(RuleShadowing, "the template restricts commands, so links cannot be made or changed")
	case !f.Folder && f.Mode&0o111 != 0:
		return deny(RuleShadowing, "the template restricts commands, so a file with a run bit cannot be made or changed")
	}
	return nil
}

func within(dir, name string) bool {
	return dir == name || dir == "/" || strings.HasPrefix(name, dir+"/")
}

// matchesAnywhere reports whether a pattern is matched against each single name of a path.
func matchesAnywhere(pattern string) bool {
	return !strings.Contains(trimPattern(pattern), "/") && trimPattern(pattern) != "."
}

// trimPattern drops what changes nothing, since a pattern covers all below what it matches.
func trimPattern(pattern string) string {
	if pattern == "/" || pattern == "/**" {
		return "/"
	}
	if name, found := strings.CutPrefix(pattern, "**/"); found {
		name = strings.TrimSuffix(strings.TrimSuffix(name, "/**"), "/")
		if !strings.Contains(name, "/") {
			return name
		}
	}
	return strings.TrimSuffix(pattern, "/")
}

var escaper = strings.NewReplacer(`\`, `\\`, `*`, `\*`, `?`, `\?`, `[`, `\[`, `]`, `\]`, `{`, `\{`, `}`, `\}`)

func (r *Rules) absolute(pattern string) string {
	pattern = trimPattern(pattern)
	if !path.IsAbs(pattern) {
		pattern = path.Join(escaper.Replace(r.Workdir), pattern)
	}
	return path.Clean(pattern)
}

// covering returns the first pattern that matches a path or one of its folders.
func (r *Rules) covering(patterns []string, full string) string {
	for _, pattern := range patterns {
		glob, part := r.absolute(pattern), path.Clean
		if matchesAnywhere(pattern) {
			glob, part = trimPattern(pattern), path.Base
		}
		for name := full; ; name = path.Dir(name) {
			if doublestar.MatchUnvalidated(glob, part(name)) {
				return pattern
			}
			if name == path.Dir(name) {
				break
			}
		}
	}
	return ""
}

// leadsTo reports whether what a pattern matches may lie below dir.
func (r *Rules) leadsTo(pattern, dir string) bool {
	globs := strings.Split(r.absolute(pattern), "/")
	for i, name := range strings.Split(strings.TrimSuffix(dir, "/"), "/") {
		switch {
		case i == len(globs):
			return false
		case strings.Contains(globs[i], "**") || !doublestar.ValidatePattern(globs[i]): // braces around a slash
			return true
		case !doublestar.MatchUnvalidated(globs[i], name):
			return false
		}
	}
	return true
}
