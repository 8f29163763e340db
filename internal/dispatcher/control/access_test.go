package control

import (
	"context"
	"errors"
	"reflect"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"go.opentelemetry.io/otel/metric/noop"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/queue"
	"github.com/sandq/sandq/internal/telemetry"
	"github.com/sandq/sandq/internal/workerrpc"
)

// Nothing but Access is wired up here, so a method that went past its check would panic.
func TestEveryMethodRefusesAndAuditsACallerWithoutAScope(t *testing.T) {
	f := newFixture(t, "templates: {}")
	all := reflect.ValueOf(New(Deps{Access: f.access, Ledger: new(queue.Ledger), Telemetry: &telemetry.Telemetry{Meter: noop.Meter{}}})).Elem()
	withoutCaller := map[string]bool{"Fleet.Ready": true, "Tokens.GrantNATS": true}
	for i := range all.NumField() {
		part := all.Field(i)
		if part.Interface() == any(f.access) {
			continue
		}
		for j := range part.NumMethod() {
			name, method := all.Type().Field(i).Name+"."+part.Type().Method(j).Name, part.Method(j)
			if withoutCaller[name] {
				continue
			}
			args := []reflect.Value{reflect.ValueOf(t.Context()), reflect.ValueOf(f.caller())}
			for k := len(args); k < method.Type().NumIn(); k++ {
				args = append(args, reflect.Zero(method.Type().In(k)))
			}
			f.log.Reset()
			results := method.Call(args)
			refusal, _ := results[len(results)-1].Interface().(*api.Error)
			if refusal == nil || refusal.Code != api.CodeScopeMissing || strings.Count(f.log.String(), "outcome=scope_missing") != 1 {
				t.Errorf("%s returned %v, and logged %q", name, refusal, &f.log)
			}
		}
	}
}

func TestAnOperationWithoutAScopeIsRefusedEvenToAnAdmin(t *testing.T) {
	f := newFixture(t, "templates: {}")
	admin := f.caller(api.Scopes()...)
	if f.access.Authorize(admin, Operation{}) == nil || f.access.Authorize(admin, DrainWorker) != nil {
		t.Error("want a refusal for no scope, and none for admin")
	}
}

func TestAJobInASessionNeedsTheScopeOfSessions(t *testing.T) {
	f := newFixture(t, "templates: {}")
	jobs := &Jobs{access: f.access}
	_, err := jobs.Submit(t.Context(), f.caller(api.ScopeJobs), &api.JobRequest{Argv: []string{"true"}, Session: "s"}, SubmitOptions{})
	if verdict(err) != api.CodeScopeMissing {
		t.Errorf("got %v", err)
	}
}

func TestTheRateCountsEachRequestOnceAndSparesAdminsAndRepeats(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, "tenants: {team: {requests_per_s: 2}}")
		check := func(what string, err error, want api.Code) {
			t.Helper()
			if verdict(err) != want {
				t.Errorf("%s: got %v, want %s", what, err, want)
			}
		}
		first := f.caller(api.Scopes()...)
		for range 5 {
			check("one request", f.access.Authorize(first, GetJob), "ok")
		}
		check("the second request", f.access.Authorize(f.caller(api.ScopeRead), GetJob), "ok")
		check("the third request", f.access.Authorize(f.caller(api.ScopeRead), GetJob), api.CodeRateLimited)
		check("an admin's act", f.access.Authorize(f.caller(api.Scopes()...), DrainWorker), "ok")
		check("a try at an admin's act", f.access.Authorize(f.caller(api.ScopeRead), DrainWorker), api.CodeRateLimited)
		check("what may be a repeat", f.access.Authorize(f.caller(api.ScopeJobs), SubmitJob), "ok")
		_, err := f.admit(api.JobRequest{Argv: []string{"true"}})
		check("a new job", err, api.CodeRateLimited)
		time.Sleep(time.Second / 2)
		check("a later request", f.access.Authorize(f.caller(api.ScopeRead), GetJob), "ok")
	})
}

func TestTheAuditHasWhatChangedOrMayHave(t *testing.T) {
	f := newFixture(t, "templates: {}")
	for _, c := range []struct {
		op   Operation
		err  error
		want string
	}{
		{GetJob, nil, ""},
		{GetJob, queue.ErrUnavailable, ""},
		{CancelJob, nil, "action=cancelJob tenant=team token_id=t1 remote=192.0.2.1:5 id=subject\n"},
		{CancelJob, explainJob("subject", queue.ErrNotFound), ""},
		{CancelJob, queue.ErrUnavailable, "action=cancelJob tenant=team token_id=t1 remote=192.0.2.1:5 id=subject outcome=unavailable\n"},
		{RevokeToken, api.NewError(api.CodeTokenNotFound, ""), "action=revokeToken tenant=team token_id=t1 remote=192.0.2.1:5 outcome=token_not_found\n"},
	} {
		f.log.Reset()
		caller := f.caller(api.Scopes()...)
		_, err := perform(t.Context(), f.access, caller, c.op, about("id", "subject"), func() (int, error) { return 0, c.err })
		if err != nil {
			_ = f.access.Refuse(t.Context(), caller, c.op, err) // as a protocol does
		}
		if _, got, _ := strings.Cut(f.log.String(), "msg=audit "); got != c.want {
			t.Errorf("%s with %v logged %q", c.op.Name, c.err, got)
		}
	}
}

func TestACallWhoseReplyBreaksOffIsAudited(t *testing.T) {
	f := newFixture(t, "templates: {}")
	calls := &SessionCalls{access: f.access}
	defer func() {
		if recover() == nil || !strings.Contains(f.log.String(), "action=feedJob") {
			t.Errorf("the log has %q", &f.log)
		}
	}()
	_ = calls.run(t.Context(), f.caller(api.ScopeSessions), sessionCall{op: FeedJob},
		func(context.Context, workerrpc.Target) error { panic("abort") },
		func(context.Context) (callTarget, error) { return callTarget{session: new(queue.SessionRecord)}, nil })
}

func TestTheEndOfATokenEndsItsRequestsAndIsTheirError(t *testing.T) {
	f := newFixture(t, "templates: {}")
	life, revoke := context.WithCancelCause(t.Context())
	caller := f.caller(api.ScopeRead)
	caller.identity.Life = life
	ctx, release := caller.Bind(t.Context())
	defer release()
	revoke(api.NewError(api.CodeUnauthenticated, "the token is revoked"))
	<-ctx.Done()
	if refusal := f.access.Refuse(ctx, caller, GetJob, errors.New("a read was cut short")); refusal.Code != api.CodeUnauthenticated {
		t.Errorf("got %v", refusal)
	}
}
