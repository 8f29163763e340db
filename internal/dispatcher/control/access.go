package control

import (
	"context"
	"log/slog"
	"time"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/auth"
	"github.com/sandq/sandq/internal/dispatcher/replybudget"
)

// Identifier says whose a token is.
type Identifier interface {
	Identify(ctx context.Context, token string) (auth.Identity, error)
}

// Access decides who may do what, and records who did.
type Access struct {
	tokens  Identifier
	quotas  *Quotas
	replies *replybudget.Budget
	audit   auditLog
	log     *slog.Logger
}

// NewAccess returns an Access whose audit lines go to log at auditLevel.
func NewAccess(tokens Identifier, quotas *Quotas, log *slog.Logger, auditLevel slog.Level) *Access {
	return &Access{tokens: tokens, quotas: quotas, replies: replybudget.New(), audit: auditLog{log, auditLevel}, log: log}
}

// Authenticate returns the caller of one request. remote is its address, for the audit log.
func (a *Access) Authenticate(ctx context.Context, token, remote string) (*Caller, error) {
	identity, err := a.tokens.Identify(ctx, token)
	if err != nil {
		return nil, explain(ctx, a.log, err)
	}
	return &Caller{identity: identity, remote: remote, reply: a.replies.For(identity.Tenant)}, nil
}

// Authorize refuses a caller who is above its tenant's rate, or lacks the operation's scope.
// Every method calls it. A protocol may call it sooner, so as not to read the body of a
// request that will be refused: a request counts against the rate only once.
func (a *Access) Authorize(caller *Caller, op Operation) error {
	missingScope := caller.identity.Need(op.Scope)
	if op.Scope == api.ScopeAdmin && missingScope == nil {
		return nil // no rate keeps an admin from running the fleet
	}
	if !caller.charged {
		caller.charged = true
		caller.overRate = a.quotas.takeRequest(caller.Tenant(), time.Now())
	}
	if caller.overRate != nil && !op.repeatable {
		return caller.overRate
	}
	return missingScope
}

// Refuse turns any failure of a request into the error that its caller is told, and audits it
// if that is due. A protocol calls it for failures of its own. caller is nil before Authenticate.
func (a *Access) Refuse(ctx context.Context, caller *Caller, op Operation, err error) *api.Error {
	if caller == nil {
		return explain(ctx, a.log, err)
	}
	refusal := a.explain(ctx, caller, err)
	a.audit.refusal(ctx, caller, op, refusal)
	return refusal
}

// explain blames the end of the caller's token, if it has ended, for whatever that has broken.
func (a *Access) explain(ctx context.Context, caller *Caller, err error) *api.Error {
	if life := caller.identity.Life; life != nil && life.Err() != nil {
		err = context.Cause(life)
	}
	return explain(ctx, a.log, err)
}

// perform is the frame of every method: it authorizes the caller, calls do, and audits the
// outcome. subject names what the request is about.
func perform[T any](ctx context.Context, a *Access, caller *Caller, op Operation, subject []slog.Attr, do func() (T, error)) (T, error) {
	var none T
	if err := a.Authorize(caller, op); err != nil {
		return none, a.Refuse(ctx, caller, op, err)
	}
	result, err := do()
	if err != nil {
		refusal := a.Refuse(ctx, caller, op, err)
		a.audit.unclear(ctx, caller, op, subject, refusal)
		return none, refusal
	}
	a.audit.success(ctx, caller, op, subject, result)
	return result, nil
}
