package template

import (
	"cmp"
	"maps"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/bmatcuk/doublestar/v4"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/image"
	"github.com/sandq/sandq/internal/textfile"
)

var packageName = regexp.MustCompile(`^[a-z0-9][a-z0-9+.-]+$`)

// resolve validates an entry and fills in its defaults.
func (e entry) resolve(name, dir string) (Template, *api.Error) {
	t := base(name)
	t.Group = cmp.Or(e.Group, t.Group)
	t.Images, t.Env, t.User, t.Workdir = e.Images, e.Env, e.User, e.Workdir
	t.Tenants = e.Tenants
	maps.Copy(t.Languages, e.Languages)
	var err *api.Error
	if e.Image != nil {
		t.Source, err = e.Image.resolve(dir)
	}
	return t, cmp.Or(err, validateNames(&t), validateProcess(&t), validateLanguages(&t), e.resolveLimits(&t), e.resolvePool(&t),
		e.resolveWarm(&t), e.resolveNetwork(&t), e.resolvePolicy(&t), e.resolveRuntime(&t, e.Runtime))
}

func badName() *api.Error {
	return api.NewError(api.CodeInvalidRequest, "its name is not allowed").Suggest("Use %s.", api.IDRule)
}

func validateNames(t *Template) *api.Error {
	if !api.ValidID(t.Name) {
		return badName()
	}
	if !api.ValidID(t.Group) {
		return api.Invalid("group", "is %s", api.Quote(t.Group)).Suggest("Use %s.", api.IDRule)
	}
	for _, tenant := range t.Tenants {
		if !api.ValidID(tenant) {
			return api.Invalid("tenants", "has %s, which is not a tenant's name", api.Quote(tenant)).Suggest("List one name for each item, or leave tenants out to allow all.")
		}
	}
	for _, pattern := range t.Images {
		if !doublestar.ValidatePattern(pattern) {
			return api.Invalid("images", "has the broken pattern %s", api.Quote(pattern)).Suggest("Close each bracket and brace.")
		}
	}
	return nil
}

func validateProcess(t *Template) *api.Error {
	if t.Workdir != "" {
		if !path.IsAbs(t.Workdir) {
			return api.Invalid("workdir", "is %s", api.Quote(t.Workdir)).Suggest("Give an absolute path.")
		}
		if err := api.ValidatePath("workdir", t.Workdir); err != nil {
			return err
		}
	}
	return cmp.Or(api.ValidateUser(t.User), api.ValidateEnv(t.Env))
}

// resolveLimits lets each stated value move the built-in one on the other side:
// a low ceiling lowers the default, and a high default raises the ceiling.
func (e entry) resolveLimits(t *Template) *api.Error {
	defaults, build, ceilings := api.Limits(e.Limits), api.Limits(e.BuildLimits), api.Limits(e.MaxLimits)
	if err := ceilings.Validate(); err != nil {
		return err.Under("max_")
	}
	const remedy = "Keep it within its range, and at or below max_limits."
	if err := cmp.Or(defaults.Validate(), defaults.Within(ceilings)); err != nil {
		return err.Suggest(remedy)
	}
	if err := cmp.Or(build.Validate(), build.Within(ceilings)); err != nil {
		return err.Under("build_").Suggest(remedy)
	}
	raise := func(ceiling, value float64) float64 {
		if ceiling == 0 {
			return 0
		}
		return max(ceiling, value)
	}
	lower := func(value, ceiling float64) float64 {
		if value == 0 {
			return ceiling
		}
		return min(value, ceiling)
	}
	t.MaxLimits = ceilings.Or(t.MaxLimits.Combine(defaults, raise).Combine(build, raise))
	t.Limits = defaults.Or(t.Limits.Combine(t.MaxLimits, lower))
	t.BuildLimits = build.Or(t.BuildLimits.Combine(t.MaxLimits, lower))
	return nil
}

func (e entry) resolvePool(t *Template) *api.Error {
	t.Pool = Pool{
		Min:     *cmp.Or(e.Pool.Min, &t.Pool.Min),
		MaxJobs: *cmp.Or(e.Pool.MaxJobs, &t.Pool.MaxJobs),
		MaxAgeS: *cmp.Or(e.Pool.MaxAgeS, &t.Pool.MaxAgeS),
	}
	const yearS = 365 * 24 * 3600
	switch {
	case t.Pool.Min < 0:
		return api.Invalid("pool.min", "is %d", t.Pool.Min).Suggest("Give 0 or more.")
	case t.Pool.MaxJobs < 1:
		return api.Invalid("pool.max_jobs", "is %d", t.Pool.MaxJobs).Suggest("Give 1 or more.")
	case t.Pool.MaxAgeS < 1 || t.Pool.MaxAgeS > yearS:
		return api.Invalid("pool.max_age_s", "is %g", t.Pool.MaxAgeS).Suggest("Give 1 to %d.", yearS)
	}
	if e.Reuse != nil && !*e.Reuse {
		t.Pool.MaxJobs = 1
	}
	return nil
}

func (e *imageEntry) resolve(dir string) (Source, *api.Error) {
	source := Source{Packages: e.Packages, Reference: e.Reference}
	if (e.Tarball != "") == (len(e.Packages) > 0 || e.Reference != "") {
		return source, api.Invalid("image", "needs one source").Suggest("Give a reference, a tarball or packages.")
	}
	for _, name := range e.Packages {
		if !packageName.MatchString(name) {
			return source, api.Invalid("image.packages", "has %s, which is not a package name", api.Quote(name)).
				Suggest("List one name for each item, such as [python3, git].")
		}
	}
	if e.Reference != "" {
		if err := image.CheckReference(e.Reference); err != nil {
			return source, api.Invalid("image.reference", "is %s: %v", api.Quote(e.Reference), err).
				Suggest("Write it as for \"docker pull\". A file goes under image.tarball.")
		}
	}
	if e.Tarball != "" {
		source.Tarball = relativeTo(dir, e.Tarball)
		if info, err := os.Stat(source.Tarball); err != nil || !info.Mode().IsRegular() {
			return source, api.Invalid("image.tarball", "is %s, which is not a file", api.Quote(source.Tarball)).
				Suggest("Give the path of the output of \"docker save\", absolute or relative to this file.")
		}
	}
	var err *api.Error
	source.Login, err = e.login(dir)
	return source, err
}

func (e *imageEntry) login(dir string) (image.Login, *api.Error) {
	login := image.Login{Username: e.Username}
	switch {
	case e.Username == "" && e.PasswordEnv == "" && e.PasswordFile == "":
	case e.Username == "" || e.Reference == "" || (e.PasswordEnv == "") == (e.PasswordFile == ""):
		return login, api.Invalid("image", "has an incomplete login").
			Suggest("Give a reference, a username, and one of password_env and password_file.")
	case e.PasswordEnv != "":
		login.Password = os.Getenv(e.PasswordEnv)
		if login.Password == "" {
			return login, api.Invalid("image.password_env", "names %s, which is not set", api.Quote(e.PasswordEnv)).
				Suggest("Set it in the dispatcher's environment.")
		}
	default:
		password, err := os.ReadFile(relativeTo(dir, e.PasswordFile))
		if err == nil {
			password, err = textfile.Decode(password)
		}
		if err != nil {
			return login, api.Invalid("image.password_file", "cannot be read: %v", err).Suggest("Give a file that the dispatcher can read.")
		}
		login.Password = strings.TrimRight(string(password), "\r\n")
		if login.Password == "" {
			return login, api.Invalid("image.password_file", "is empty").Suggest("Put the password in it.")
		}
	}
	return login, nil
}

func relativeTo(dir, name string) string {
	if filepath.IsAbs(name) {
		return name
	}
	return filepath.Join(dir, name)
}
