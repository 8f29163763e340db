package template

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/cmdrule"
	"github.com/sandq/sandq/internal/pathrule"
)

// Policy is what a template lets its callers do. It is no part of a revision:
// dispatchers hold each request against the present one. The zero value allows all.
type Policy struct {
	// Withheld has the capabilities that are not granted.
	Withheld []api.Capability
	// AllowCommands, AllowEnv and Paths are nil if there are no such rules.
	AllowCommands *cmdrule.AllowList
	AllowEnv      []string
	Paths         *pathrule.Rules
	Commands      map[string]cmdrule.Command
}

var grantable = []api.Capability{api.CapabilityShell, api.CapabilityCode, api.CapabilityFiles, api.CapabilityTerminal, api.CapabilityPorts}

// Capabilities returns what the template's callers can do.
func (t *Template) Capabilities() []api.Capability {
	granted := slices.DeleteFunc(slices.Clone(grantable), func(c api.Capability) bool { return slices.Contains(t.Policy.Withheld, c) })
	if len(t.Network) > 0 {
		granted = append(granted, api.CapabilityNetwork)
	}
	return t.runtimeCapabilities(granted)
}

// Demand refuses the use of a capability that the template lacks.
func (t *Template) Demand(needed api.Capability, field string) *api.Error {
	if !slices.Contains(t.Policy.Withheld, needed) {
		return nil
	}
	refusal := api.NewError(api.CodeCapabilityDenied, "template %s does not have the capability %s", api.Quote(t.Name), needed).At(field)
	refusal.Details.Capability = needed
	if needed == api.CapabilityShell || needed == api.CapabilityCode {
		if needed == api.CapabilityCode && t.Demand(api.CapabilityShell, "") == nil {
			refusal.Suggestion = "Send a command as argv or shell. " + refusal.Suggestion
		}
		return t.offerCommands(refusal)
	}
	return refusal
}

func (t *Template) offerCommands(refusal *api.Error) *api.Error {
	if len(t.Policy.Commands) > 0 {
		refusal.Suggestion += " Or set command to one of this template's named commands: " + t.commandNames() + "."
	}
	return refusal
}

func (t *Template) commandNames() string {
	return strings.Join(slices.Sorted(maps.Keys(t.Policy.Commands)), ", ")
}

// Permit holds a valid request, or the part of one that describes a session,
// against the policy. A command that passed a rule becomes the request's argv.
func (t *Template) Permit(r *api.JobRequest) *api.Error {
	for _, use := range []struct {
		field string
		used  bool
		needs api.Capability
	}{
		{"argv", r.Argv != nil, api.CapabilityShell}, {"shell", r.Shell != nil, api.CapabilityShell}, {"code", r.Code != nil, api.CapabilityCode},
		{"files", len(r.Files) > 0, api.CapabilityFiles}, {"outputs", len(r.Outputs) > 0, api.CapabilityFiles},
		{"checker", r.Checker != nil, api.CapabilityCode}, {"interactor", r.Interactor != nil, api.CapabilityCode}, {"tests", r.Tests != nil, api.CapabilityCode},
		{"terminal", r.Terminal != nil, api.CapabilityTerminal},
	} {
		if use.used && slices.Contains(t.Policy.Withheld, use.needs) {
			return t.Demand(use.needs, use.field)
		}
	}
	if refusal := t.permitEnv(r.Env); refusal != nil {
		return refusal
	}
	for i := range r.Cases {
		if refusal := t.permitCase(r, &r.Cases[i]); refusal != nil {
			refusal.Details.Field = api.CaseField(i) + refusal.Details.Field
			return refusal
		}
	}
	switch {
	case t.Guarded && r.Login:
		return cmdrule.Deny(cmdrule.RuleLogin, "login", "login reads a profile, but the template restricts commands, and runs them without a shell").Suggest("Leave login out.")
	case t.Guarded && r.User != "" && r.User != t.User:
		return cmdrule.Deny(cmdrule.RuleUser, "user", "the template restricts commands, so they run as its own user").Suggest("Leave user out.")
	case r.Cwd != "" && (t.Guarded || r.Command != ""):
		return cmdrule.Deny(cmdrule.RuleCwd, "cwd", "cwd would change which files the command's paths mean, so it runs in the working folder").
			Suggest("Leave cwd out, and give paths from the working folder.")
	case r.Command != "":
		return t.expandCommand(r)
	case t.Policy.AllowCommands != nil && (r.Argv != nil || r.Shell != nil):
		return t.permitCommand(r)
	}
	return nil
}

func (t *Template) permitEnv(env map[string]string) *api.Error {
	if !t.Guarded && t.Policy.AllowEnv == nil {
		return nil
	}
	return cmdrule.CheckEnv(env, t.Policy.AllowEnv)
}

// permitCase holds what a case adds to its job against the rules for the job's own fields.
func (t *Template) permitCase(r *api.JobRequest, c *api.Case) *api.Error {
	if len(c.Argv) > 0 && (t.Guarded || r.Command != "") {
		return cmdrule.Deny(cmdrule.RuleCaseArgv, "argv", "a case's argv would change a command that the template's rules have checked").
			Suggest("Send one job for each list of arguments.")
	}
	if len(c.Files) > 0 {
		if refusal := t.Demand(api.CapabilityFiles, "files"); refusal != nil {
			return refusal
		}
	}
	return t.permitEnv(c.Env)
}

func (t *Template) expandCommand(r *api.JobRequest) (refusal *api.Error) {
	command, offered := t.Policy.Commands[r.Command]
	if !offered {
		return api.NewError(api.CodeUnknownCommand, "template %s has no named command %s", api.Quote(t.Name), api.Quote(r.Command)).At("command").
			Suggest("Its named commands are: %s. A command line of your own goes in shell or argv.", cmp.Or(t.commandNames(), "none"))
	}
	r.Argv, refusal = command.Argv(r.Args)
	r.Command, r.Args = "", nil
	return refusal
}

func (t *Template) permitCommand(r *api.JobRequest) (refusal *api.Error) {
	field := "argv"
	if script := r.Shell; script != nil {
		field, r.Shell = "shell", nil
		if r.Argv, refusal = cmdrule.Parse(*script); refusal != nil {
			return refusal
		}
	}
	if refusal = t.Policy.AllowCommands.Check(field, r.Argv); refusal != nil {
		return t.offerCommands(refusal)
	}
	return nil
}

// Outgrown names what a cell of an earlier revision has that the template no
// longer allows. It is empty if there is nothing.
func (t *Template) Outgrown(earlier *Template) string {
	if t.Guarded && !earlier.Guarded {
		return "commands were not restricted"
	}
	if t.Guarded && t.User != earlier.User {
		return "the template had another user"
	}
	if t.Pool.MaxJobs == 1 && earlier.Pool.MaxJobs != 1 {
		return "the template reused its sandboxes"
	}
	if t.Runtime != earlier.Runtime {
		return "the template had another runtime"
	}
	for _, host := range earlier.Network {
		if !slices.Contains(t.Network, host) {
			return "the network allowed " + api.Quote(host)
		}
	}
	return ""
}

// Stamp tells policies apart. It is empty for one that allows all.
func (p *Policy) Stamp() string {
	if reflect.ValueOf(*p).IsZero() {
		return ""
	}
	canonical, err := json.Marshal(p)
	if err != nil {
		panic(err) // validation has ruled out the values that JSON lacks
	}
	sum := sha256.Sum256(canonical)
	return hex.EncodeToString(sum[:8])
}

func (p *Policy) describe(into *api.Template) {
	into.AllowEnv, into.Commands = p.AllowEnv, []api.Command{}
	if p.AllowCommands != nil {
		into.AllowCommands = p.AllowCommands.Patterns
	}
	if r := p.Paths; r != nil {
		into.Paths = &api.PathRules{
			Allow: r.Allow, Deny: r.Deny, ReadOnly: r.ReadOnly, Extensions: r.Extensions, Links: !r.NoLinks, Overwrite: !r.NoOverwrite,
		}
	}
	for _, name := range slices.Sorted(maps.Keys(p.Commands)) {
		command := p.Commands[name]
		into.Commands = append(into.Commands, command.Describe(name))
	}
}
