package main

import (
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/sandq/sandq/api"
)

// sessionFlags is a new session as the command line describes it.
type sessionFlags struct {
	session     api.SessionRequest
	env, labels []string
}

func (f *sessionFlags) register(cmd *cobra.Command) {
	flags, session := cmd.Flags(), &f.session
	flags.StringVarP(&session.Template, "template", "t", "", "the `TEMPLATE` to run in (default \"default\")")
	flags.StringVar(&session.Image, "image", "", "an `IMAGE` in place of the template's, where it allows that")
	flags.StringVar(&session.Snapshot, "snapshot", "", "start with the files of the snapshot with this `ID` or name")
	registerEnv(cmd, &f.env)
	flags.StringVarP(&session.User, "user", "u", "", "act as `USER[:GROUP]`, by name or number")
	flags.StringArrayVarP(&f.labels, "label", "l", nil, "attach `KEY=VALUE` to the session (repeatable)")
	registerLifetime(cmd, &session.Lifetime)
	flags.Float64Var(&session.Limits.CPUs, "cpus", 0, "use at most `N` CPUs at once")
	flags.Int64Var(&session.Limits.MemoryMB, "memory-mb", 0, "limit memory to `N` MiB")
	flags.Int64Var(&session.Limits.StackMB, "stack-mb", 0, "let the stack of each job's main thread grow to `N` MiB")
	flags.Int64Var(&session.Limits.DiskMB, "disk-mb", 0, "limit the disk to `N` MiB")
	flags.Int64Var(&session.Limits.PIDs, "pids", 0, "allow `N` processes and threads at once")
}

func (f *sessionFlags) request(cmd *cobra.Command) (session api.SessionRequest, err error) {
	session = f.session
	if err := refuseEmpty(cmd, "key", "snapshot"); err != nil {
		return session, err
	}
	if session.Env, err = parseEnv(cmd, f.env); err != nil {
		return session, err
	}
	if session.Labels, err = parseLabels(cmd, f.labels); err != nil {
		return session, err
	}
	if err := session.Validate(); err != nil {
		return session, err
	}
	return session, nil
}

// refuseEmpty keeps an unset shell variable from turning a flag off.
func refuseEmpty(cmd *cobra.Command, names ...string) error {
	for _, name := range names {
		if flag := cmd.Flags().Lookup(name); flag != nil && flag.Changed && flag.Value.String() == "" {
			return usageError(cmd, "--%s is empty", name)
		}
	}
	return nil
}

func parseLabels(cmd *cobra.Command, pairs []string) (map[string]string, error) {
	labels := map[string]string{}
	for _, pair := range pairs {
		key, value, ok := strings.Cut(pair, "=")
		if !ok || key == "" {
			return nil, usageError(cmd, "--label %s is not KEY=VALUE", api.Quote(pair))
		}
		labels[key] = value
	}
	return labels, nil
}

func registerLifetime(cmd *cobra.Command, lifetime *api.Lifetime) {
	flags := cmd.Flags()
	flags.Func("ttl", "destroy the session after `TIME` from now; 0 is never (default: it hibernates when unused, and is deleted days later)", clock(&lifetime.TTLS))
	flags.Func("idle-timeout", "apply --on-idle after `TIME` without a job; 0 is never", clock(&lifetime.IdleTimeoutS))
	flags.StringVar((*string)(&lifetime.OnIdle), "on-idle", "", "the `ACTION`: pause (for a new session), hibernate or kill")
}

// clock reads a time, which may be 0 or in days.
func clock(into **float64) func(string) error {
	return func(text string) error {
		*into = new(float64)
		if n, err := strconv.ParseFloat(text, 64); err == nil && n == 0 {
			return nil
		}
		if d, err := time.ParseDuration(text); err == nil && d == 0 {
			return nil
		}
		return (*lifespan)(*into).Set(text)
	}
}
