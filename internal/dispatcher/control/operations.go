package control

import "github.com/sandq/sandq/api"

// Operation is one kind of request, with the rules that apply to all of that kind.
type Operation struct {
	// Name is the action in an audit line, and the operationId in OpenAPI.
	Name string
	// Scope is what the caller's token needs. An operation without one is refused to everybody.
	Scope string
	// audited gives a request an audit line if it succeeds, or may have.
	audited bool
	// repeatable marks a request that may be a repeat of an accepted one, which no quota
	// refuses. The rate refuses it only once admission finds that it is new.
	repeatable bool
}

func reading(name, scope string) Operation { return Operation{Name: name, Scope: scope} }
func changing(name, scope string) Operation {
	return Operation{Name: name, Scope: scope, audited: true}
}

// The operations. SubmitJob and AppendRows write audit lines of their own, which say what the jobs run.
var (
	SubmitJob   = Operation{Name: "submitJob", Scope: api.ScopeJobs, repeatable: true}
	ListJobs    = reading("listJobs", api.ScopeRead)
	ListResults = reading("listResults", api.ScopeRead)
	GetJob      = reading("getJob", api.ScopeRead)
	FollowJob   = reading("followJob", api.ScopeRead)
	GetWaiting  = reading("getWaiting", api.ScopeRead)
	CancelJob   = changing("cancelJob", api.ScopeJobs)
	DeleteJob   = changing("deleteJob", api.ScopeJobs)

	CreateBatch     = Operation{Name: "createBatch", Scope: api.ScopeJobs, audited: true, repeatable: true}
	AppendRows      = Operation{Name: "appendRows", Scope: api.ScopeJobs, repeatable: true}
	CheckRows       = reading("checkRows", api.ScopeJobs)
	ListBatches     = reading("listBatches", api.ScopeRead)
	GetBatch        = reading("getBatch", api.ScopeRead)
	GetBatchResults = reading("getBatchResults", api.ScopeRead)
	CloseBatch      = changing("closeBatch", api.ScopeJobs)
	CancelBatch     = changing("cancelBatch", api.ScopeJobs)
	DeleteBatch     = changing("deleteBatch", api.ScopeJobs)
	RetryBatch      = changing("retryBatch", api.ScopeJobs)

	AcquireSession   = Operation{Name: "acquireSession", Scope: api.ScopeSessions, audited: true, repeatable: true}
	ListSessions     = reading("listSessions", api.ScopeRead)
	GetSession       = reading("getSession", api.ScopeRead)
	ListSessionJobs  = reading("listSessionJobs", api.ScopeRead)
	SetLifetime      = changing("setLifetime", api.ScopeSessions)
	ReleaseSession   = changing("releaseSession", api.ScopeSessions)
	PauseSession     = changing("pauseSession", api.ScopeSessions)
	HibernateSession = changing("hibernateSession", api.ScopeSessions)
	ResumeSession    = changing("resumeSession", api.ScopeSessions)
	DeleteSession    = changing("deleteSession", api.ScopeSessions)

	ForkSession    = Operation{Name: "forkSession", Scope: api.ScopeSessions, audited: true, repeatable: true}
	TakeSnapshot   = changing("takeSnapshot", api.ScopeSessions)
	ListSnapshots  = reading("listSnapshots", api.ScopeRead)
	UpdateSnapshot = changing("updateSnapshot", api.ScopeSessions)
	GetSnapshot    = reading("getSnapshot", api.ScopeRead)
	DeleteSnapshot = changing("deleteSnapshot", api.ScopeSessions)

	FeedJob        = changing("feedJob", api.ScopeSessions)
	SignalJob      = changing("signalJob", api.ScopeSessions)
	AttachTerminal = reading("attachTerminal", api.ScopeSessions)
	ProxyPort      = changing("Port", api.ScopeSessions)
	DialPort       = reading("dialPort", api.ScopeSessions)

	PutBlob    = changing("putBlob", api.ScopeJobs)
	GetBlob    = reading("getBlob", api.ScopeRead)
	DeleteBlob = changing("deleteBlob", api.ScopeJobs)

	GetUsage = reading("getUsage", api.ScopeRead)
	Purge    = changing("purge", api.ScopeJobs)

	ListTemplates = reading("listTemplates", api.ScopeRead)
	GetTemplate   = reading("getTemplate", api.ScopeRead)

	ListImages  = reading("listImages", api.ScopeAdmin)
	ImportImage = changing("importImage", api.ScopeAdmin)
	RemoveImage = changing("removeImage", api.ScopeAdmin)

	GetStatus    = reading("getStatus", api.ScopeAdmin)
	GetHistory   = reading("getHistory", api.ScopeAdmin)
	ListWorkers  = reading("listWorkers", api.ScopeAdmin)
	GetWorker    = reading("getWorker", api.ScopeAdmin)
	DrainWorker  = changing("drainWorker", api.ScopeAdmin)
	ResumeWorker = changing("resumeWorker", api.ScopeAdmin)

	GetMe       = reading("getMe", api.ScopeRead)
	CreateToken = changing("createToken", api.ScopeAdmin)
	ListTokens  = reading("listTokens", api.ScopeAdmin)
	RevokeToken = changing("revokeToken", api.ScopeAdmin)
)
