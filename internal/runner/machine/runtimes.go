//go:build linux

package machine

import (
	"cmp"
	"context"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/runner"
	"github.com/sandq/sandq/internal/runner/cells"
	"github.com/sandq/sandq/internal/runner/container"
	"github.com/sandq/sandq/internal/runner/containerhost"
	"github.com/sandq/sandq/internal/runner/statedir"
)

// containerdRuntime returns the runtime that a template calls name, on a worker that uses containerd.
// A new runtime is one more case here.
func containerdRuntime(host *containerhost.Host, name string) runner.Runtime {
	switch name {
	case "":
		return cells.New(host)
	case api.RuntimeProcess:
		return unavailable{notOnContainerd}
	default:
		return container.New(host, name)
	}
}

func notOnContainerd() error {
	return api.NewError(api.CodeRuntimeUnavailable, "the template asks for the runtime process, and its job came to a worker that uses containerd").
		Suggest("Have the operator give the template a group whose workers have --backend process.")
}

func notOnProcess(name string) error {
	return api.NewError(api.CodeRuntimeUnavailable, "the template asks for the runtime %s, and its job came to a worker that has no isolation",
		api.Quote(cmp.Or(name, api.RuntimeRunc))).Suggest("Have the operator keep workers with --backend process in a group of their own.")
}

// unavailable is a runtime that the back end does not have. No other runtime ever takes its place.
type unavailable struct {
	// reason makes a new error each time, because callers may add to an *api.Error.
	reason func() error
}

func (u unavailable) Available() error { return u.reason() }

func (u unavailable) NewSandbox(*runner.Image, int64) runner.Sandbox {
	return &unstartable{id: statedir.NewID(), err: u.reason()}
}

func (u unavailable) Adopt(context.Context, string) (runner.Session, error) { return nil, u.reason() }

// unstartable is the sandbox of an unavailable runtime. Its Start fails, after which callers may only
// destroy it, so it has no other methods of its own.
type unstartable struct {
	runner.Sandbox
	id  string
	err error
}

func (s *unstartable) ID() string                    { return s.id }
func (s *unstartable) Start(context.Context) error   { return s.err }
func (s *unstartable) Destroy(context.Context) error { return nil }
