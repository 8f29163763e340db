package dispatcher

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/image"
	"github.com/sandq/sandq/internal/queue"
	"github.com/sandq/sandq/internal/telemetry"
	"github.com/sandq/sandq/internal/template"
)

// origin is the session or snapshot that a request starts from. It is zero for
// a request that starts from its template alone.
type origin struct {
	template string
	spec     queue.SessionSpec
}

func (s *Service) originOf(ctx context.Context, tenant string, request *api.JobRequest) (origin, error) {
	switch {
	case request.Session != "":
		session, err := s.liveSession(ctx, queue.Ref{Tenant: tenant, ID: request.Session})
		if err != nil {
			return origin{}, err
		}
		session.Spec.Snapshot = "" // the session has those files already
		from := origin{session.Template(), session.Spec}
		return from, s.permitOrigin(ctx, from, "session")
	case request.Snapshot != "":
		snapshot, err := s.ledger.UseSnapshot(ctx, queue.Ref{Tenant: tenant, ID: request.Snapshot})
		if err != nil {
			return origin{}, explainSnapshot(request.Snapshot, err)
		}
		from := origin{snapshot.Template, snapshot.Spec}
		return from, s.permitOrigin(ctx, from, "snapshot")
	}
	return origin{}, nil
}

// suitsRows refuses an origin whose variables, copied into every row, would make a short request huge.
func (o origin) suitsRows() *api.Error {
	size := 0
	for name, value := range o.spec.Env {
		if size += len(name) + len(value); size > api.MaxDefaultEnvBytes {
			return api.Exceeded("snapshot", api.MaxDefaultEnvBytes, "has an env above the limit of %d bytes for the rows of a batch", api.MaxDefaultEnvBytes).
				Suggest("Take it from a session that has less in env, and the rest in a file.")
		}
	}
	return nil
}

// plan is a request that its template allows, with all that it takes from its origin.
type plan struct {
	request  api.JobRequest
	origin   origin
	template *catalogEntry
	service  *Service
}

// plan lays a valid request over its origin, and checks it against its template.
func (s *Service) plan(request api.JobRequest, from origin) (*plan, *api.Error) {
	if from.template != "" && request.Template != "" && request.Template != from.template {
		return nil, api.Invalid("template", "is %s, but the session or snapshot has %s", api.Quote(request.Template), api.Quote(from.template)).
			Suggest("Leave template out.")
	}
	entry, refusal := s.catalog.find(cmp.Or(from.template, request.Template, api.DefaultTemplate))
	if refusal != nil {
		return nil, refusal
	}
	if request.Session != "" { // it keeps what it has, even above a ceiling that came later
		if refusal := request.Limits.Within(entry.template.MaxLimits); refusal != nil {
			return nil, refusal
		}
	}
	if request.Background {
		from.spec.Limits.TimeoutS = 0
	}
	request.Image, request.User = cmp.Or(request.Image, from.spec.Image), cmp.Or(request.User, from.spec.User)
	request.Limits = request.Limits.Or(api.Limits(from.spec.Limits))
	if own := request.Env; len(from.spec.Env) > 0 {
		request.Env = maps.Clone(from.spec.Env)
		maps.Copy(request.Env, own)
		refusal = api.ValidateEnv(request.Env)
	}
	if refusal == nil {
		refusal = s.permit(&entry.template, &request)
	}
	if refusal == nil && from.spec.Snapshot != "" {
		refusal = s.catalog.permitDefaults(&entry.template, &request, from.spec.Revision)
	}
	return &plan{request, from, entry, s}, refusal
}

func (s *Service) permit(t *template.Template, request *api.JobRequest) *api.Error {
	if refusal := cmp.Or(t.Permit(request), t.SuitsRuntime(request)); refusal != nil {
		return refusal
	}
	if language := cmp.Or(request.Language, api.DefaultLanguage); request.Code != nil {
		if _, offered := t.Languages[language]; !offered {
			refusal := api.NewError(api.CodeUnknownLanguage, "template %s has no language %s", api.Quote(t.Name), api.Quote(language)).At("language").
				Suggest("Use one of: %s.", strings.Join(slices.Sorted(maps.Keys(t.Languages)), ", "))
			if others := s.catalog.offering(language); others != nil {
				refusal.Suggestion += " Or set template to " + strings.Join(others, " or ") + ", which has it."
			}
			return refusal
		}
	}
	if request.Image != "" {
		if err := image.CheckReference(request.Image); err != nil {
			return api.Invalid("image", "is %s: %v", api.Quote(request.Image), err).Suggest("Write it as for \"docker pull\".")
		}
		if !t.AllowsImage(request.Image) {
			return api.NewError(api.CodeImageNotAllowed, "template %s does not allow the image %s", api.Quote(t.Name), api.Quote(request.Image)).At("image")
		}
	}
	if refusal := request.Limits.Within(t.MaxLimits); refusal != nil && request.Session == "" {
		return refusal
	}
	return permitSteps(t, request)
}

// revision returns that of the origin, or else the template's present one.
func (p *plan) revision(ctx context.Context) (string, *api.Error) {
	if p.origin.spec.Revision != "" {
		return p.origin.spec.Revision, nil
	}
	revision, refusal := p.service.revisionFor(ctx, p.template, p.request.Image)
	if refusal != nil {
		return "", refusal
	}
	return revision.ID, nil
}

// job returns the planned job, and by digest what must become blobs.
func (p *plan) job(ctx context.Context, fingerprint string, buffered bool) (*queue.NewJob, map[string][]byte, *api.Error) {
	revision, refusal := p.revision(ctx)
	if refusal != nil {
		return nil, nil, refusal
	}
	r, t := &p.request, &p.template.template
	job := &queue.NewJob{
		Fingerprint: fingerprint, Group: t.Group, Revision: revision, Session: r.Session, Background: r.Background,
		Priority: r.Priority, Idempotent: r.Idempotent, StartWithin: api.Seconds(r.StartWithinS),
		Head: queue.Head{Name: r.Name, Labels: r.Labels, Template: t.Name, Runtime: t.Runtime, Trace: telemetry.Traceparent(ctx)},
	}
	spec := specOf(r, revision)
	spec.Snapshot = p.origin.spec.Snapshot
	spec.Buffered = buffered
	if len(r.Files)+len(r.Outputs) > 0 {
		spec.Paths = t.Policy.Paths
	}
	return job, pack(job, spec), nil
}
