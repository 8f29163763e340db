package control

import (
	"cmp"
	"context"
	"log/slog"
	"slices"
	"strings"

	"github.com/sandq/sandq/api"
)

// maxAuditedText bounds each piece of a caller's text in an audit line.
const maxAuditedText = 200

// auditLog writes the lines that say who did what. No attribute may hold a token, the
// value of a variable, or the content of a file.
type auditLog struct {
	log   *slog.Logger
	level slog.Level
}

func (l auditLog) enabled(ctx context.Context) bool { return l.log.Enabled(ctx, l.level) }

func (l auditLog) write(ctx context.Context, caller *Caller, op Operation, attrs ...slog.Attr) {
	who := []slog.Attr{
		slog.String("action", op.Name), slog.String("tenant", caller.Tenant()), slog.String("token_id", caller.identity.TokenID),
		slog.String("remote", caller.remote),
	}
	l.log.LogAttrs(ctx, l.level, "audit", append(who, attrs...)...)
}

// about names the subject of a request, in the caller's own words.
func about(key, value string) []slog.Attr { return []slog.Attr{slog.String(key, clip(value))} }

func outcome(code api.Code) slog.Attr { return slog.String("outcome", string(code)) }

// success logs a request that has changed something.
func (l auditLog) success(ctx context.Context, caller *Caller, op Operation, subject []slog.Attr, result any) {
	if op.audited {
		l.write(ctx, caller, op, slices.Concat(subject, describeResult(op, result))...)
	}
}

// refusal logs a missing scope, or a refused act of an admin. It leaves out the request's
// subject, which could hold anything, even a token. A caller above its rate cannot flood the log.
func (l auditLog) refusal(ctx context.Context, caller *Caller, op Operation, refusal *api.Error) {
	if caller.refusalAudited || caller.overRate != nil {
		return
	}
	if refusal.Code == api.CodeScopeMissing || op.Scope == api.ScopeAdmin && op.audited {
		caller.refusalAudited = true
		l.write(ctx, caller, op, outcome(refusal.Code))
	}
}

// unclear logs a request that has failed, but may have changed something all the same.
func (l auditLog) unclear(ctx context.Context, caller *Caller, op Operation, subject []slog.Attr, refusal *api.Error) {
	if !op.audited || caller.refusalAudited || caller.overRate != nil {
		return
	}
	if refusal.Code == api.CodeCallInterrupted || refusal.Code == api.CodeUnavailable {
		l.write(ctx, caller, op, append(subject, outcome(refusal.Code))...)
	}
}

// opening logs a terminal or a connection to a port when it is asked for, since it may stay open for days.
func (l auditLog) opening(ctx context.Context, caller *Caller, op Operation, subject []slog.Attr) {
	l.write(ctx, caller, op, append(slices.Clip(subject), outcome("requested"))...)
}

func (l auditLog) job(ctx context.Context, caller *Caller, id string, request *api.JobRequest, more ...slog.Attr) {
	if l.enabled(ctx) {
		attrs := append(describeJob(request), slog.String("job", id))
		l.write(ctx, caller, SubmitJob, append(attrs, more...)...)
	}
}

// rows prepares the lines for the new rows of a request. Neighbours that run
// the same share one. Call the result with the outcome of their append.
func (l auditLog) rows(ctx context.Context, caller *Caller, batch string, rows []*Row) (log func(error)) {
	if !l.enabled(ctx) {
		return func(error) {}
	}
	type run struct {
		job         []slog.Attr
		rows        int
		first, last int64
	}
	var runs []run
	for _, row := range rows {
		job := describeJob(&row.Job)
		if len(runs) == 0 || !slices.EqualFunc(job, runs[len(runs)-1].job, slog.Attr.Equal) {
			runs = append(runs, run{job: job, first: row.Line})
		}
		r := &runs[len(runs)-1]
		r.rows++
		r.last = row.Line
	}
	return func(err error) {
		for _, r := range runs {
			l.write(ctx, caller, AppendRows, append(r.job, slog.String("batch", batch), slog.Int("rows", r.rows),
				slog.Int64("first_line", r.first), slog.Int64("last_line", r.last), slog.Bool("partial", err != nil))...)
		}
	}
}

func describeJob(r *api.JobRequest) []slog.Attr {
	attrs := make([]slog.Attr, 0, 8)
	add := func(name, value string) {
		if value != "" {
			attrs = append(attrs, slog.String(name, clip(value)))
		}
	}
	add("session", r.Session)
	add("snapshot", r.Snapshot)
	add("template", r.Template)
	add("image", r.Image)
	switch {
	case r.Tests != nil && r.Code == nil:
		add("tests", cmp.Or(strings.Join(r.Tests.Paths, " "), "."))
	case r.Command != "":
		add("command", r.Command)
	case r.Shell != nil:
		add("shell", *r.Shell)
	case r.Code != nil:
		add("language", cmp.Or(r.Language, api.DefaultLanguage))
		add("code", api.Digest([]byte(*r.Code)))
	default:
		add("argv", strings.Join(r.Argv[:min(len(r.Argv), maxAuditedText)], " "))
	}
	for field, program := range r.JudgePrograms() {
		add(field, api.Digest([]byte(*program.Code)))
	}
	return attrs
}

func clip(text string) string {
	if len(text) <= maxAuditedText {
		return text
	}
	return strings.ToValidUTF8(text[:maxAuditedText], "") + "..."
}

// describeResult names what a request has made, where its subject does not.
func describeResult(op Operation, result any) []slog.Attr {
	switch v := result.(type) {
	case *api.NewToken:
		return []slog.Attr{slog.String("id", v.ID), slog.String("for_tenant", v.Tenant), slog.String("scopes", strings.Join(v.Scopes, ","))}
	case *api.Token:
		return []slog.Attr{slog.String("for_tenant", v.Tenant)}
	case *api.Session:
		if op == AcquireSession {
			return []slog.Attr{slog.String("session", v.ID), slog.String("template", v.Template)}
		}
	case *api.SessionList:
		ids := make([]string, len(v.Sessions))
		for i := range ids {
			ids[i] = v.Sessions[i].ID
		}
		return []slog.Attr{slog.String("sessions", strings.Join(ids, ","))}
	case *api.Snapshot:
		return []slog.Attr{slog.String("snapshot", v.ID)}
	case *api.Batch:
		return []slog.Attr{slog.String("batch", v.ID)}
	}
	return nil
}
