package control

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/dispatcher/catalog"
	"github.com/sandq/sandq/internal/image"
	"github.com/sandq/sandq/internal/queue"
	"github.com/sandq/sandq/internal/template"
	"github.com/sandq/sandq/internal/workerrpc"
)

// policy holds one tenant's requests against what their templates allow now. It knows nothing of quotas or of free space.
type policy struct {
	catalog *catalog.Catalog
	tenant  string
}

// origin is the session or snapshot that a request starts from. It is zero for
// a request that starts from its template alone.
type origin struct {
	template string
	spec     queue.SessionSpec
	// filesSize is that of the spec's snapshot.
	filesSize int64
	// mustWake says that it is a session whose worker must be told of a job, because it is hibernated or about to be.
	mustWake bool
}

func sessionOrigin(session *queue.SessionRecord) origin {
	return origin{template: session.Template(), spec: session.Spec, mustWake: session.Hibernated() || session.Leaving != ""}
}

func snapshotOrigin(snapshot *queue.Snapshot) origin {
	return origin{template: snapshot.Template, spec: snapshot.Spec, filesSize: snapshot.Size}
}

// plan is a request that its template allows, with all that it takes from its origin.
type plan struct {
	request api.JobRequest
	origin  origin
	entry   *catalog.Entry
}

// plan lays a valid request over its origin, and checks it against its template.
func (p policy) plan(request api.JobRequest, from origin) (*plan, *api.Error) {
	if from.template != "" && request.Template != "" && request.Template != from.template {
		return nil, api.Invalid("template", "is %s, but the session or snapshot has %s", api.Quote(request.Template), api.Quote(from.template)).
			Suggest("Leave template out.")
	}
	entry, refusal := p.catalog.Find(p.tenant, cmp.Or(from.template, request.Template, api.DefaultTemplate))
	if refusal != nil {
		return nil, refusal
	}
	t := &entry.Template
	// A session keeps the limits that it has, even above a ceiling that came later. So only the job's own are checked.
	if request.Session != "" {
		if refusal := request.Limits.Within(t.MaxLimits); refusal != nil {
			return nil, refusal
		}
	}
	if refusal := inherit(&request, from.spec); refusal != nil {
		return nil, refusal
	}
	if refusal := p.checkRequest(t, &request); refusal != nil {
		return nil, refusal
	}
	if from.spec.Snapshot != "" {
		if refusal := p.checkEarlierDefaults(t, &request, from.spec.Revision); refusal != nil {
			return nil, refusal
		}
	}
	return &plan{request: request, origin: from, entry: entry}, nil
}

// inherit gives a request what it leaves to its session or snapshot.
func inherit(request *api.JobRequest, from queue.SessionSpec) *api.Error {
	if request.Background {
		from.Limits.TimeoutS = 0
	}
	request.Image = cmp.Or(request.Image, from.Image)
	request.User = cmp.Or(request.User, from.User)
	request.Limits = request.Limits.Or(api.Limits(from.Limits))
	if len(from.Env) == 0 {
		return nil
	}
	own := request.Env
	request.Env = maps.Clone(from.Env)
	maps.Copy(request.Env, own)
	return api.ValidateEnv(request.Env)
}

func (p policy) checkRequest(t *template.Template, request *api.JobRequest) *api.Error {
	if refusal := cmp.Or(t.Permit(request), t.SuitsRuntime(request), p.checkCode(t, request), checkImage(t, request.Image)); refusal != nil {
		return refusal
	}
	if request.Session == "" {
		if refusal := request.Limits.Within(t.MaxLimits); refusal != nil {
			return refusal
		}
	}
	if refusal := request.BuildLimits.Within(t.MaxLimits); refusal != nil {
		return refusal.Under("build_")
	}
	for field, program := range request.JudgePrograms() {
		if refusal := program.Limits.Within(t.MaxLimits); refusal != nil {
			return refusal.Under(field + ".")
		}
	}
	for i := range request.Cases {
		if refusal := request.Cases[i].Limits.Within(t.MaxLimits); refusal != nil {
			return refusal.Under(api.CaseField(i))
		}
	}
	return nil
}

// checkCode checks the language of each program that the request has.
func (p policy) checkCode(t *template.Template, request *api.JobRequest) *api.Error {
	for field, program := range request.JudgePrograms() {
		if refusal := p.checkLanguage(t, field+".", program.Language, program.BuildFlags); refusal != nil {
			return refusal
		}
	}
	if request.Code == nil && request.Tests == nil {
		return nil
	}
	if language := cmp.Or(request.Language, api.DefaultLanguage); request.Parallel && len(t.Languages[language].Build) > 0 {
		return api.Invalid("parallel", "cannot go with code in %s, because all builds of a session write the same file", api.Quote(language)).
			Suggest("Remove parallel, or build and run the program with shell.")
	}
	return p.checkLanguage(t, "", request.Language, request.BuildFlags)
}

// checkLanguage puts prefix before the field at fault.
func (p policy) checkLanguage(t *template.Template, prefix, language string, buildFlags []string) *api.Error {
	language = cmp.Or(language, api.DefaultLanguage)
	commands, offered := t.Languages[language]
	if offered && len(buildFlags) > 0 && len(commands.Build) == 0 {
		return api.Invalid(prefix+"build_flags", "is set, but %s has no build", api.Quote(language)).Suggest("Remove build_flags, or set the language.")
	}
	if offered {
		return nil
	}
	refusal := api.NewError(api.CodeUnknownLanguage, "template %s has no language %s", api.Quote(t.Name), api.Quote(language)).At(prefix+"language").
		Suggest("Use one of: %s.", strings.Join(slices.Sorted(maps.Keys(t.Languages)), ", "))
	if others := p.catalog.Offering(p.tenant, language); others != nil {
		refusal.Suggestion += " Or set template to " + strings.Join(others, " or ") + ", which has it."
	}
	return refusal
}

func checkImage(t *template.Template, reference string) *api.Error {
	if reference == "" {
		return nil
	}
	if err := image.CheckReference(reference); err != nil {
		return api.Invalid("image", "is %s: %v", api.Quote(reference), err).Suggest("Write it as for \"docker pull\".")
	}
	if !t.AllowsImage(reference) {
		return api.NewError(api.CodeImageNotAllowed, "template %s does not allow the image %s", api.Quote(t.Name), api.Quote(reference)).At("image")
	}
	return nil
}

// checkEarlierDefaults holds the limits that a job or session takes from its snapshot's
// revision against the present ceilings. checkOrigin has looked that revision up.
func (p policy) checkEarlierDefaults(t *template.Template, request *api.JobRequest, revision string) *api.Error {
	earlier := p.catalog.Earlier(revision)
	if earlier == nil {
		return nil
	}
	if earlier.Limits.CPUTimeS == 0 { // then it had no bound
		request.Limits.CPUTimeS = cmp.Or(request.Limits.CPUTimeS, t.MaxLimits.CPUTimeS)
	}
	if request.Code != nil && len(earlier.Languages[cmp.Or(request.Language, api.DefaultLanguage)].Build) > 0 {
		if refusal := request.BuildLimits.Or(earlier.BuildLimits).Within(t.MaxLimits); refusal != nil {
			return refusal.Under("build_")
		}
	}
	return request.Limits.Or(earlier.Limits).Within(t.MaxLimits)
}

// checkBatchDefaults checks defaults against the template that they name. If they
// name none, each row may name its own.
func (p policy) checkBatchDefaults(defaults *api.BatchDefaults) *api.Error {
	if defaults.Template == "" {
		return nil
	}
	var sample api.JobRequest // without a command, which a policy could refuse
	if defaults.Language != "" {
		sample = api.JobRequest{Code: new("")}
	}
	_, refusal := p.plan(defaults.Apply(sample), origin{})
	if refusal != nil {
		refusal.Details.Field = "defaults." + refusal.Details.Field
	}
	return refusal
}

// checkOrigin refuses a session or snapshot that has more than its template now allows.
// field is "session" or "snapshot".
func (p policy) checkOrigin(ctx context.Context, from origin, field string) error {
	if from.template == "" {
		return nil
	}
	entry, refusal := p.catalog.Find(p.tenant, from.template)
	if refusal != nil {
		return refusal
	}
	t := &entry.Template
	earlier, err := p.catalog.TemplateAt(ctx, entry, from.spec.Revision)
	if err != nil {
		return err
	}
	how := t.Outgrown(earlier)
	if refusal := t.Permit(&api.JobRequest{Env: from.spec.Env, User: from.spec.User}); refusal != nil {
		how = "its " + refusal.Details.Field + " was allowed"
	} else if from.spec.Image != "" && !t.AllowsImage(from.spec.Image) {
		how = "its image was allowed"
	}
	if how != "" {
		return policyChanged(t.Name, field+" was made", how).At(field)
	}
	return nil
}

// checkTerms refuses to run a batch's rows again on terms that may no longer hold.
func (p policy) checkTerms(ctx context.Context, terms queue.Terms) error {
	how := "it existed"
	if entry, _ := p.catalog.Find(p.tenant, terms.Template); entry != nil {
		earlier, err := p.catalog.TemplateAt(ctx, entry, terms.Revision)
		if err != nil {
			return err
		}
		switch t := &entry.Template; {
		case entry.PolicyStamp != "" && entry.PolicyStamp != terms.Policy:
			how = "it had another policy"
		case earlier.MaxLimits.Within(t.MaxLimits) != nil || earlier.MaxLimits.CPUTimeS == 0 && t.MaxLimits.CPUTimeS != 0:
			how = "it had higher ceilings"
		case slices.ContainsFunc(earlier.Images, func(pattern string) bool { return !slices.Contains(t.Images, pattern) }):
			how = "it allowed other images"
		default:
			how = t.Outgrown(earlier)
		}
	}
	if how == "" {
		return nil
	}
	return policyChanged(terms.Template, "batch's rows were accepted", how).Suggest("Send the rows that have no verdict in a new batch.")
}

// changedTemplates returns the templates that would now give some of these rows another revision.
func (p policy) changedTemplates(ctx context.Context, allTerms []queue.Terms) (changed []string, _ error) {
	for _, terms := range allTerms {
		entry, _ := p.catalog.Find(p.tenant, terms.Template)
		if entry == nil || terms.FromSnapshot { // a snapshot keeps its revision, and a template that is gone runs nothing
			continue
		}
		present, err := p.catalog.RevisionFor(ctx, entry, terms.Import)
		if refusal, ok := errors.AsType[*api.Error](err); ok && refusal.Code == api.CodeImageNotFound {
			continue
		}
		if err != nil {
			return nil, err
		}
		if present.ID != terms.Revision {
			changed = append(changed, terms.Template)
		}
	}
	return slices.Compact(changed), nil
}

func policyChanged(name, when, how string) *api.Error {
	return api.NewError(api.CodePolicyChanged, "template %s has changed: when the %s, %s", api.Quote(name), when, how)
}

// demand returns a template that has a capability, which may be empty.
func (p policy) demand(name string, needed api.Capability) (*template.Template, error) {
	entry, refusal := p.catalog.Find(p.tenant, name)
	if refusal != nil {
		return nil, refusal
	}
	if refusal := entry.Template.Demand(needed, ""); refusal != nil {
		return nil, refusal
	}
	return &entry.Template, nil
}

// forFiles allows a file call, and returns the path rules that its worker must apply.
func (p policy) forFiles(session origin) (workerrpc.Policy, error) {
	t, err := p.demand(session.template, api.CapabilityFiles)
	if err != nil {
		return workerrpc.Policy{}, err
	}
	return workerrpc.Policy{Paths: t.Policy.Paths}, nil
}

// forProcesses allows a call that drives a session's processes, and needs this capability.
func (p policy) forProcesses(ctx context.Context, session origin, needed api.Capability) (workerrpc.Policy, error) {
	if _, err := p.demand(session.template, needed); err != nil {
		return workerrpc.Policy{}, err
	}
	return workerrpc.Policy{}, p.checkOrigin(ctx, session, "session")
}

// forStdin allows input to a job. Only the worker knows whether that job has a
// terminal, so it is told to refuse one if the template withholds those.
func (p policy) forStdin(ctx context.Context, session origin) (workerrpc.Policy, error) {
	t, err := p.demand(session.template, "")
	if err != nil {
		return workerrpc.Policy{}, err
	}
	return workerrpc.Policy{NoTerminal: t.Demand(api.CapabilityTerminal, "") != nil}, p.checkOrigin(ctx, session, "session")
}
