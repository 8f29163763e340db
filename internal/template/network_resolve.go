package template

import (
	"cmp"
	"maps"

	"github.com/sandq/sandq/api"
)

// resolveNetwork needs the template's source and variables.
func (e entry) resolveNetwork(t *Template) (err *api.Error) {
	if t.Network, err = e.Network.resolve("network"); err != nil {
		return err
	}
	if err := e.resolveSetup(t); err != nil {
		return err
	}
	t.Env = withProxy(t.Env, t.Network)
	if t.Network != nil {
		t.Source.addPackages("ca-certificates")
	}
	return nil
}

func (e entry) resolveSetup(t *Template) (err *api.Error) {
	s := &Setup{PythonPackages: e.PythonPackages, Commands: e.Setup, Workdir: t.Workdir, Env: map[string]string{}, Limits: api.Limits(e.SetupLimits)}
	maps.Copy(s.Env, t.Env)
	maps.Copy(s.Env, e.SetupEnv)
	s.Network, err = cmp.Or(e.SetupNetwork, &networkEntry{Allow: []string{"*"}}).resolve("setup_network")
	if err = cmp.Or(err, s.validate()); err != nil || len(s.PythonPackages)+len(s.Commands) == 0 {
		return err
	}
	s.Limits = s.Limits.Or(api.Limits{TimeoutS: 1800, CPUs: 1, MemoryMB: 2048, DiskMB: 16384, PIDs: 1024, OutputBytes: 64 << 10})
	t.Source.Setup = s
	if s.Network != nil {
		t.Source.addPackages("ca-certificates")
	}
	if len(s.PythonPackages) > 0 {
		t.Source.addPackages("ca-certificates", "python3-pip")
	}
	return nil
}

// SetupTemplate returns the template of the job that does t's setup. It has none
// of t's policy, which is for callers.
func (t *Template) SetupTemplate() *Template {
	s := t.Source.Setup
	return &Template{
		Name: t.Name, Group: t.Group, Env: withProxy(s.Env, s.Network), Network: s.Network, User: "0:0",
		Limits: s.Limits, MaxLimits: s.Limits, Pool: Pool{MaxJobs: 1, MaxAgeS: t.Pool.MaxAgeS}, Tenants: t.Tenants,
	}
}
