//go:build linux

package devstack

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"slices"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/runner/machine"
	"github.com/sandq/sandq/internal/template"
	"github.com/sandq/sandq/internal/worker"
)

// WorkerGroup returns the group of a stack's worker with a back end.
func WorkerGroup(backend string) string {
	if backend == worker.BackendProcess {
		return template.ProcessGroup
	}
	return template.DefaultGroup
}

// RequireFor is Require for a back end, which is containerd if empty.
func RequireFor(backend, guest string) error {
	switch backend {
	case "", worker.BackendContainerd:
		return Require(guest)
	case worker.BackendProcess:
		err := checkProgram("redis-server", "redis-server").Problem
		if guest == "" {
			_, missing := machine.FindGuest()
			err = errors.Join(err, missing)
		}
		return err
	}
	return fmt.Errorf("--backend is %q, but must be containerd or process", backend)
}

// fitTemplates gives the built-in templates the runtime process, if that is the back end.
// Those of a file must say so themselves, since they may expect isolation.
func (c *Config) fitTemplates() error {
	if c.Backend != worker.BackendProcess {
		return nil
	}
	builtin, err := template.Load("")
	if err != nil {
		return err
	}
	unchanged := (c.File == nil || c.File.Path == "") && reflect.DeepEqual(c.Templates, builtin)
	c.Templates = maps.Clone(c.Templates)
	for _, name := range slices.Sorted(maps.Keys(c.Templates)) {
		switch t := c.Templates[name]; {
		case unchanged:
			if refusal := t.SetRuntime(api.RuntimeProcess); refusal != nil {
				return refusal
			}
			t.Group = template.ProcessGroup
			c.Templates[name] = t
		case t.Group == template.DefaultGroup:
			return fmt.Errorf("template %q has the runtime %s and the group %s, and --backend process serves only the group %s: "+
				"if it needs no isolation, give it \"runtime: process\" and no group in the config", name, t.RuntimeName(), t.Group, template.ProcessGroup)
		}
	}
	return nil
}

// DirFor returns the default folder of a stack: usual, unless a user other than root is to write there.
func DirFor(backend, usual string) string {
	cache, err := os.UserCacheDir()
	if backend != worker.BackendProcess || os.Geteuid() == 0 || os.Getenv("SANDQ_DEV_DIR") != "" || err != nil {
		return usual
	}
	return filepath.Join(cache, "sandq", "dev")
}
