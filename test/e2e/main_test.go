//go:build linux

// Package e2e tests sandq as its users meet it, on a whole stack. The dispatcher
// and the worker run inside the test, so that the race detector sees them.
package e2e

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"

	"go.uber.org/goleak"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/auth"
	"github.com/sandq/sandq/internal/devstack"
	"github.com/sandq/sandq/internal/runner"
	"github.com/sandq/sandq/internal/template"
	"github.com/sandq/sandq/internal/testenv"
)

// slots is the number of slots of every stack here, whatever the machine has.
const slots = 4

var (
	// testDir holds the built programs and the stacks' folders.
	testDir string
	// sharedTemplates are YAML files whose templates the shared stack has.
	sharedTemplates = []string{"templates: {}"}
	// sharedStack is set once a test has asked for it.
	sharedStack *stack
)

func TestMain(m *testing.M) {
	code, err := runTests(m)
	if err = errors.Join(err, goleak.Find()); err != nil {
		fmt.Fprintln(os.Stderr, err)
		code = 1
	}
	os.Exit(code)
}

func runTests(m *testing.M) (code int, err error) {
	// The usual temporary folder may be on a file system that cannot hold images.
	if testDir, err = os.MkdirTemp("/var/tmp", "sandq-e2e"); err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(testDir)) }()
	if err := testenv.Build(testDir, nil, "cmd/sandq-guest"); err != nil {
		return 0, err
	}
	code = m.Run()
	if sharedStack != nil {
		err = sharedStack.stop()
	}
	return code, err
}

// stack is a running stack, and a caller of its default tenant.
type stack struct {
	caller
	dev *devstack.Stack
	dir string
	// other is a caller of a second tenant.
	other caller
}

// shareTemplates adds the templates of a YAML file to the shared stack. Call it
// from init, and give each "pool: {min: 0}", so that only its own tests pay for it.
func shareTemplates(yaml string) { sharedTemplates = append(sharedTemplates, yaml) }

var startShared = sync.OnceValue(func() (err error) {
	sharedStack, err = newStack(sharedTemplates...)
	return err
})

// shared returns the stack that most tests use. They do not run in parallel, and
// each leaves no job behind that is not final.
func shared(t testing.TB) *stack {
	t.Helper()
	testenv.Must(t, startShared())
	return sharedStack
}

// private starts a stack with the templates of a YAML file, for one test.
func private(t testing.TB, yaml string) *stack {
	t.Helper()
	s, err := newStack(yaml)
	testenv.Must(t, err)
	t.Cleanup(func() { testenv.Must(t, s.stop()) })
	return s
}

func newStack(files ...string) (_ *stack, err error) {
	s := new(stack)
	if s.dir, err = os.MkdirTemp(testDir, "stack"); err != nil {
		return nil, err
	}
	cfg := devstack.Config{
		Dir: s.dir, Slots: slots, Guest: filepath.Join(testDir, runner.GuestName),
		Tenants: map[string]string{"other": api.NewID() + "/" + api.NewID()}, // a slash, as tokens in base64 have
		Log:     slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelWarn})),
	}
	if err := configure(&cfg, files); err != nil {
		return nil, err
	}
	if s.dev, err = devstack.Start(context.Background(), cfg); err != nil {
		return nil, err
	}
	s.caller = newCaller(s.dev.URL, auth.DefaultTenant, s.dev.Token)
	s.other = newCaller(s.dev.URL, "other", cfg.Tenants["other"])
	return s, nil
}

// configure merges YAML files into a stack's settings. A template that every
// file has, such as the default one, comes from the first.
func configure(cfg *devstack.Config, files []string) error {
	cfg.Templates, cfg.Shares = map[string]template.Template{}, map[string]template.Tenant{}
	for _, text := range slices.Backward(files) {
		path := filepath.Join(cfg.Dir, "templates.yaml")
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			return err
		}
		file, err := template.LoadFile(path)
		if err != nil {
			return err
		}
		maps.Copy(cfg.Templates, file.Templates)
		maps.Copy(cfg.Shares, file.Tenants)
	}
	return nil
}

// stop also fails if a part of the stack had ended, or if anything is left of it.
func (s *stack) stop() (err error) {
	select {
	case err = <-s.dev.Failed():
	default:
	}
	s.close()
	s.other.close()
	now := make(chan struct{})
	close(now)
	return errors.Join(err, s.dev.Stop(now), testenv.AwaitNoStackTraces(s.dir))
}

// connection returns the variables that "sandq dev" gives to a command.
func (s *stack) connection() []string {
	c := s.dev.DevConnection
	return []string{"SANDQ_URL=" + c.URL, "SANDQ_TOKEN=" + c.Token, "SANDQ_NATS_URL=" + c.NATSURL, "SANDQ_REDIS_URL=" + c.RedisURL}
}
