package template

import (
	"cmp"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/sandq/sandq/api"
)

// ProcessGroup is the default group of the templates and workers that have no
// isolation, so that they meet no others by accident.
const ProcessGroup = "process"

// Feature is something that not every runtime has.
type Feature string

// The features.
const (
	// FeatureSnapshots is taking a snapshot of a session, or forking one.
	FeatureSnapshots Feature = "snapshots"
	FeatureImages    Feature = "images"
	FeatureUsers     Feature = "other users"
	// FeatureCheckers needs isolation, or the job could read the answers.
	FeatureCheckers Feature = "checkers and interactors"
)

// runtimeName matches a shim's name, a program's, or a path.
var runtimeName = regexp.MustCompile(`^[A-Za-z0-9/][A-Za-z0-9/_.+-]{0,254}$`)

// RuntimeName returns the template's runtime, also if that is the default.
func (t *Template) RuntimeName() string { return cmp.Or(t.Runtime, api.RuntimeRunc) }

// gVisorStackMB is the most that gVisor gives a main thread, whatever its limit says.
const gVisorStackMB = 128

// EffectiveLimits returns the limits as a process meets them under the template's runtime.
func (t *Template) EffectiveLimits(limits api.Limits) api.Limits {
	if t.Runtime == api.RuntimeGVisor || strings.Contains(path.Base(t.Runtime), "runsc") {
		limits.StackMB = min(limits.Stack(), gVisorStackMB)
	}
	return limits
}

// Lacks reports whether the template's runtime lacks a feature.
func (t *Template) Lacks(feature Feature) bool {
	return t.Runtime == api.RuntimeProcess || t.Runtime != "" && feature == FeatureSnapshots
}

// Require refuses a feature that the template's runtime lacks.
func (t *Template) Require(feature Feature) *api.Error {
	if !t.Lacks(feature) {
		return nil
	}
	return api.NewError(api.CodeUnsupportedByRuntime, "template %s has the runtime %s, which does not support %s",
		api.Quote(t.Name), api.Quote(t.Runtime), feature)
}

// runtimeCapabilities returns those that the policy has granted, and those of the runtime.
func (t *Template) runtimeCapabilities(granted []api.Capability) []api.Capability {
	if t.Lacks(FeatureSnapshots) {
		return granted
	}
	return append(granted, api.CapabilitySnapshots)
}

// SuitsRuntime refuses a request that the template's runtime cannot honour.
func (t *Template) SuitsRuntime(r *api.JobRequest) *api.Error {
	switch {
	case t.Runtime == "":
	case r.Snapshot != "":
		return t.Require(FeatureSnapshots).At("snapshot")
	case t.Runtime != api.RuntimeProcess:
	case r.Image != "":
		return t.Require(FeatureImages).At("image")
	case r.User != "":
		return t.Require(FeatureUsers).At("user")
	case r.Checker != nil:
		return t.Require(FeatureCheckers).At("checker")
	case r.Interactor != nil:
		return t.Require(FeatureCheckers).At("interactor")
	default:
		refusal := t.refuseHostPaths("files", r.Files)
		for i := range r.Cases {
			refusal = cmp.Or(refusal, t.refuseHostPaths(api.CaseField(i)+"files", r.Cases[i].Files))
		}
		return refusal
	}
	return nil
}

func (t *Template) refuseHostPaths(field string, files map[string]api.File) *api.Error {
	for name := range files {
		if !filepath.IsLocal(name) {
			return api.NewError(api.CodeUnsupportedByRuntime, "template %s has the runtime process, so %s would be a file of the worker's machine",
				api.Quote(t.Name), api.Quote(name)).At(field).Suggest("Give a relative path that stays inside the working folder.")
		}
	}
	return nil
}

// resolveRuntime needs the rest of the template. It refuses all that the runtime would not enforce.
func (e entry) resolveRuntime(t *Template, runtime string) *api.Error {
	switch {
	case runtime == "" || runtime == api.RuntimeRunc:
		return nil
	case !runtimeName.MatchString(runtime) || strings.Contains(runtime, "/") && !path.IsAbs(runtime):
		return api.Invalid("runtime", "is %s", api.Quote(runtime)).
			Suggest("Give runc, gvisor, process, a shim such as io.containerd.runsc.v1, or the name or absolute path of a program.")
	case runtime == api.RuntimeProcess && e.Image != nil:
		return unsupported("image", runtime)
	case len(e.Preload) > 0:
		return unsupported("preload", runtime)
	case e.Warm != nil && *e.Warm:
		return unsupported("warm", runtime)
	case runtime == api.RuntimeProcess && e.Group == "":
		t.Group = ProcessGroup
	}
	return t.SetRuntime(runtime)
}

// SetRuntime gives the template a runtime other than runc. With process it loses its image.
func (t *Template) SetRuntime(runtime string) *api.Error {
	t.Runtime, t.Preload = runtime, nil
	if field := t.unsupportedField(); field != "" {
		return unsupported(field, runtime)
	}
	if runtime == api.RuntimeProcess {
		t.Source, t.Languages = Source{}, withPrivateFiles(t.Languages)
	}
	return nil
}

// unsupportedField names the first setting that the runtime cannot honour.
func (t *Template) unsupportedField() string {
	switch {
	case len(t.Network) > 0:
		return "network"
	case t.Policy.Paths != nil:
		return "paths"
	case t.Runtime != api.RuntimeProcess:
	case t.Source.Setup != nil && len(t.Source.Setup.PythonPackages) > 0:
		return "python_packages"
	case t.Source.Setup != nil:
		return "setup"
	case len(t.Images) > 0:
		return "images"
	case t.User != "":
		return "user"
	case t.Workdir != "":
		return "workdir"
	}
	return ""
}

func unsupported(field, runtime string) *api.Error {
	return api.Invalid(field, "is not supported by the runtime %s", api.Quote(runtime)).Suggest("Remove it, or use runc.")
}

// withPrivateFiles moves what languages keep in /tmp, which processes share, to a folder of the job's own.
func withPrivateFiles(shared map[string]Language) map[string]Language {
	move := func(word string) string {
		if name, ok := strings.CutPrefix(word, "/tmp/sandq-"); ok {
			return "/.sandq/tmp/sandq-" + name
		}
		return word
	}
	private := map[string]Language{}
	for name, language := range shared {
		language.Build, language.Run = slices.Clone(language.Build), slices.Clone(language.Run)
		for _, words := range [][]string{language.Build, language.Run} {
			for i := range words {
				words[i] = move(words[i])
			}
		}
		env := language.Env
		language.Env = map[string]string{}
		for variable, value := range env {
			language.Env[variable] = move(value)
		}
		private[name] = language
	}
	return private
}
