package control

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/dispatcher/catalog"
	"github.com/sandq/sandq/internal/queue"
	"github.com/sandq/sandq/internal/workerrpc"
)

// startTimeout is how long a call on a queued job waits for it to start.
const startTimeout = 10 * time.Second

// SessionCalls allows the calls that a session's worker answers: those on its files, on
// its running jobs and on its ports. Their bytes are streams, which the protocol carries.
type SessionCalls struct {
	access   *Access
	ledger   *queue.Ledger
	catalog  *catalog.Catalog
	syncer   *sessionSyncer
	stopping <-chan struct{}
}

// Transfer makes an allowed call, and returns when it has ended. Its session is awake by then.
type Transfer func(context.Context, workerrpc.Target) error

// FileCall is a call on a session's files.
type FileCall struct {
	// Name and Path are for the audit line, which only a call that Changes something gets.
	Name, Path string
	Changes    bool
}

// Operation returns the rules of the call.
func (f FileCall) Operation() Operation {
	return Operation{Name: f.Name, Scope: api.ScopeSessions, audited: f.Changes}
}

// Files allows a call on a session's files.
func (c *SessionCalls) Files(ctx context.Context, caller *Caller, sessionID string, call FileCall, transfer Transfer) error {
	subject := slices.Concat(about("path", call.Path), about("id", sessionID))
	return c.run(ctx, caller, sessionCall{op: call.Operation(), subject: subject}, transfer, func(ctx context.Context) (callTarget, error) {
		return c.locateSession(ctx, caller, sessionID, c.policy(caller).forFiles)
	})
}

// Feed allows a write to the stdin of a session's job.
func (c *SessionCalls) Feed(ctx context.Context, caller *Caller, jobID string, transfer Transfer) error {
	return c.run(ctx, caller, sessionCall{op: FeedJob, subject: about("id", jobID)}, transfer, func(ctx context.Context) (callTarget, error) {
		return c.locateJob(ctx, caller, jobID, func(session origin) (workerrpc.Policy, error) { return c.policy(caller).forStdin(ctx, session) })
	})
}

// Signal allows a signal to a session's job, whatever its template has become.
func (c *SessionCalls) Signal(ctx context.Context, caller *Caller, jobID string, transfer Transfer) error {
	return c.run(ctx, caller, sessionCall{op: SignalJob, subject: about("id", jobID)}, transfer, func(ctx context.Context) (callTarget, error) {
		return c.locateJob(ctx, caller, jobID, func(origin) (workerrpc.Policy, error) { return workerrpc.Policy{}, nil })
	})
}

// Terminal allows a socket to the terminal of a session's job.
func (c *SessionCalls) Terminal(ctx context.Context, caller *Caller, jobID string, transfer Transfer) error {
	call := sessionCall{op: AttachTerminal, subject: about("id", jobID), socket: true}
	return c.run(ctx, caller, call, transfer, func(ctx context.Context) (callTarget, error) {
		return c.locateJob(ctx, caller, jobID, c.needing(ctx, caller, api.CapabilityTerminal))
	})
}

// PortRequest is an HTTP request to a server in a session. Its path is that program's own affair.
type PortRequest struct {
	Port string
	// ReadOnly says that its method changes nothing, and Socket that it asks to become a socket.
	ReadOnly, Socket bool
}

// Port allows a request to a server in a session.
func (c *SessionCalls) Port(ctx context.Context, caller *Caller, sessionID string, request PortRequest, transfer Transfer) error {
	op := ProxyPort
	op.audited = !request.ReadOnly
	return c.onPort(ctx, caller, op, sessionID, request, transfer)
}

// Dial allows a socket to a TCP port in a session.
func (c *SessionCalls) Dial(ctx context.Context, caller *Caller, sessionID, port string, transfer Transfer) error {
	return c.onPort(ctx, caller, DialPort, sessionID, PortRequest{Port: port, Socket: true}, transfer)
}

func (c *SessionCalls) onPort(ctx context.Context, caller *Caller, op Operation, sessionID string, request PortRequest, transfer Transfer) error {
	call := sessionCall{op: op, subject: slices.Concat(about("id", sessionID), about("port", request.Port)), socket: request.Socket}
	return c.run(ctx, caller, call, transfer, func(ctx context.Context) (callTarget, error) {
		if _, refusal := api.ParsePort(request.Port); refusal != nil {
			return callTarget{}, refusal
		}
		return c.locateSession(ctx, caller, sessionID, c.needing(ctx, caller, api.CapabilityPorts))
	})
}

// callTarget is where a call goes, and the session that it is in.
type callTarget struct {
	workerrpc.Target
	session *queue.SessionRecord
}

// sessionCall is what run must know of a call.
type sessionCall struct {
	op      Operation
	subject []slog.Attr
	// socket marks a call that stays open for as long as its caller likes.
	socket bool
}

func (c *SessionCalls) run(ctx context.Context, caller *Caller, call sessionCall, transfer Transfer, locate func(context.Context) (callTarget, error)) error {
	_, err := perform(ctx, c.access, caller, call.op, call.subject, func() (none struct{}, err error) {
		if call.socket {
			c.access.audit.opening(ctx, caller, call.op, call.subject)
		}
		target, err := locate(ctx)
		if err != nil {
			return none, err
		}
		// A protocol may panic to break off a reply. The call has had its effect by then.
		returned := false
		defer func() {
			if !returned {
				c.access.audit.success(ctx, caller, call.op, call.subject, none)
			}
		}()
		if call.socket {
			err = c.transferUntilStop(ctx, target, transfer)
		} else {
			err = transfer(ctx, target.Target)
		}
		returned = true
		return none, err
	})
	return err
}

// transferUntilStop ends a socket when the dispatcher stops, since no HTTP server does that for it.
// For as long as the socket is open, its session has a caller.
func (c *SessionCalls) transferUntilStop(ctx context.Context, target callTarget, transfer Transfer) error {
	ctx, cancel := context.WithCancel(ctx)
	var watching sync.WaitGroup
	defer watching.Wait()
	defer cancel()
	watching.Go(func() {
		for useIsDue := time.Tick(target.session.UseInterval()); ctx.Err() == nil; {
			select {
			case <-useIsDue:
				_, _ = c.ledger.Sessions.Touch(ctx, target.session.Ref) // the next tick tries again
			case <-c.stopping:
				cancel()
			case <-ctx.Done():
			}
		}
	})
	return transfer(ctx, target.Target)
}

func (c *SessionCalls) policy(caller *Caller) policy { return policy{c.catalog, caller.Tenant()} }

// callPolicy refuses a call on a session, or returns what the worker must apply to it.
type callPolicy func(session origin) (workerrpc.Policy, error)

func (c *SessionCalls) needing(ctx context.Context, caller *Caller, capability api.Capability) callPolicy {
	return func(session origin) (workerrpc.Policy, error) {
		return c.policy(caller).forProcesses(ctx, session, capability)
	}
}

// locateSession wakes a live session that allows the call, and returns where it is.
func (c *SessionCalls) locateSession(ctx context.Context, caller *Caller, id string, allow callPolicy) (none callTarget, err error) {
	ref, err := caller.ref(id)
	if err != nil {
		return none, explainSession(id, err)
	}
	session, err := liveSession(ctx, c.ledger.Sessions, ref)
	if err != nil {
		return none, err
	}
	rules, err := allow(sessionOrigin(session))
	if err != nil {
		return none, err
	}
	session, err = c.syncer.makeCallable(ctx, session)
	if err != nil {
		return none, err
	}
	target := targetOf(session)
	target.Policy = rules
	return callTarget{Target: target, session: session}, nil
}

// locateJob is locateSession for a session's job, once that runs.
func (c *SessionCalls) locateJob(ctx context.Context, caller *Caller, id string, allow callPolicy) (none callTarget, err error) {
	ref, err := caller.ref(id)
	if err != nil {
		return none, explainJob(id, err)
	}
	sessionID, err := c.awaitStart(ctx, ref)
	if err != nil {
		return none, explainJob(id, err)
	}
	target, err := c.locateSession(ctx, caller, sessionID, allow)
	target.ID = id
	return target, err
}

// awaitStart returns the session of a job, once the job runs.
func (c *SessionCalls) awaitStart(ctx context.Context, ref queue.Ref) (sessionID string, err error) {
	deadline := time.Now().Add(startTimeout)
	for pause := 2 * time.Millisecond; ; pause = min(2*pause, 200*time.Millisecond) {
		record, err := c.ledger.Jobs.Get(ctx, ref)
		if err != nil {
			return "", err
		}
		switch job := record.Info(); {
		case job.Session == "":
			return "", api.NewError(api.CodeInvalidRequest, "the job %s is not in a session", api.Quote(ref.ID)).
				Suggest("Submit it with session and background. To stop this one, cancel it.")
		case job.Status == api.StatusRunning:
			return job.Session, nil
		case job.Status.Final():
			return "", api.NewError(api.CodeJobNotRunning, "the job %s has ended with the status %s", api.Quote(ref.ID), job.Status)
		case time.Now().After(deadline):
			refusal := api.NewError(api.CodeJobNotRunning, "the job %s is still queued", api.Quote(ref.ID)).RetryAfter(time.Second)
			refusal.Retryable = true
			return "", refusal.Suggest("Send the request again. The job starts after those that its session was sent before.")
		}
		select {
		case <-ctx.Done():
			return "", ctx.Err()
		case <-c.stopping:
			deadline = time.Time{}
		case <-time.After(pause):
		}
	}
}
