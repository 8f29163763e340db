package template

import (
	"cmp"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/cmdrule"
	"github.com/sandq/sandq/internal/pathrule"
)

type pathsEntry struct {
	Allow      []string `yaml:"allow"`
	Deny       []string `yaml:"deny"`
	ReadOnly   []string `yaml:"read_only"`
	Extensions []string `yaml:"extensions"`
	Links      *bool    `yaml:"links"`
	Overwrite  *bool    `yaml:"overwrite"`
}

func (e entry) resolvePolicy(t *Template) *api.Error {
	return cmp.Or(e.resolveCapabilities(t), e.resolveCommands(t), e.resolvePaths(t))
}

func (e entry) resolveCapabilities(t *Template) *api.Error {
	granted := e.Capabilities
	for _, c := range granted {
		if !slices.Contains(grantable, c) {
			return api.Invalid("capabilities", "has %s", api.Quote(string(c))).
				Suggest("Choose from shell, code, files, terminal and ports. Others follow from the template's network and runtime.")
		}
	}
	for _, c := range grantable {
		if granted != nil && !slices.Contains(granted, c) || granted == nil && c == api.CapabilityCode && e.AllowCommands != nil {
			t.Policy.Withheld = append(t.Policy.Withheld, c)
		}
	}
	lacks := func(c api.Capability) bool { return slices.Contains(t.Policy.Withheld, c) }
	t.Guarded = lacks(api.CapabilityCode) && (lacks(api.CapabilityShell) || e.AllowCommands != nil)
	switch {
	case e.AllowCommands != nil && !lacks(api.CapabilityCode):
		return api.Invalid("capabilities", "has code, which could run anything that allow_commands leaves out").Suggest("Keep one of the two.")
	case len(e.AllowCommands) > 0 && lacks(api.CapabilityShell):
		return api.Invalid("capabilities", "lacks shell, so nothing in allow_commands could run").Suggest("Add shell.")
	case t.Guarded && len(t.Images) > 0:
		return api.Invalid("images", "would let a job bring its own programs, but the template restricts commands").Suggest("Make a template for each image.")
	}
	return nil
}

func (e entry) resolveCommands(t *Template) (fault *api.Error) {
	t.Policy.AllowEnv, t.Policy.Commands = e.AllowEnv, maps.Clone(e.Commands)
	for _, glob := range e.AllowEnv {
		if _, err := path.Match(glob, ""); err != nil || glob == "" {
			return api.Invalid("allow_env", "has the broken pattern %s", api.Quote(glob)).Suggest("Give names, in which * stands for any letters.")
		}
	}
	for _, name := range slices.Sorted(maps.Keys(e.Commands)) {
		command := e.Commands[name]
		if !api.ValidID(name) {
			return api.Invalid("commands."+name, "has a name that is not allowed").Suggest("Use %s.", api.IDRule)
		}
		if fault := command.Prepare(); fault != nil {
			return fault.Under("commands." + name + ".")
		}
	}
	if e.AllowCommands != nil {
		t.Policy.AllowCommands, fault = cmdrule.NewAllowList(e.AllowCommands)
	}
	return fault
}

// maxRuleBytes bounds a template's path rules, which travel with each call and job that they bear on.
const maxRuleBytes = 32 << 10

func (e entry) resolvePaths(t *Template) *api.Error {
	switch {
	case e.Paths != nil:
	case !t.Guarded || slices.Contains(t.Policy.Withheld, api.CapabilityFiles):
		return nil
	case cmp.Or(e.Runtime, api.RuntimeRunc) != api.RuntimeRunc:
		return api.Invalid("runtime", "is %s, which cannot keep an upload from standing in for an allowed command", api.Quote(e.Runtime)).
			Suggest("Use runc, or leave files out of capabilities.")
	}
	p := cmp.Or(e.Paths, new(pathsEntry))
	t.Policy.Paths = &pathrule.Rules{
		Allow: p.Allow, Deny: p.Deny, ReadOnly: p.ReadOnly, Extensions: p.Extensions,
		NoLinks: p.Links != nil && !*p.Links, NoOverwrite: p.Overwrite != nil && !*p.Overwrite, NoPrograms: t.Guarded,
	}
	size := 0
	for _, list := range []struct {
		field    string
		patterns []string
	}{{pathrule.RuleAllow, p.Allow}, {pathrule.RuleDeny, p.Deny}, {pathrule.RuleReadOnly, p.ReadOnly}, {pathrule.RuleExtensions, p.Extensions}} {
		if list.patterns != nil && len(list.patterns) == 0 && (list.field == pathrule.RuleAllow || list.field == pathrule.RuleExtensions) {
			return api.Invalid(list.field, "is empty, so no file could be reached").Suggest("List something, or leave files out of capabilities.")
		}
		for _, pattern := range list.patterns {
			size += len(pattern) + 1
			if size > maxRuleBytes {
				return api.Exceeded("paths", maxRuleBytes, "takes more than the limit of %d bytes", maxRuleBytes).Suggest("Cover several paths with one pattern.")
			}
			if list.field == pathrule.RuleExtensions && (len(pattern) < 2 || pattern[0] != '.' || strings.ContainsAny(pattern, "/*")) {
				return api.Invalid(list.field, "has %s", api.Quote(pattern)).Suggest("Write each with its dot, such as [.py, .tar.gz].")
			}
			if strings.HasPrefix(pattern, "~") || strings.HasPrefix(pattern, "!") {
				return api.Invalid(list.field, "has %s, but %c has no meaning here", api.Quote(pattern), pattern[0]).Suggest(`Write the path out, or put \ before it.`)
			}
			if fault := api.ValidateGlob(list.field, pattern); fault != nil {
				return fault
			}
		}
	}
	return nil
}
