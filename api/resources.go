package api

import "time"

// Me describes the caller.
type Me struct {
	Tenant       string    `json:"tenant"`
	Scopes       []string  `json:"scopes"`
	NATSURL      string    `json:"nats_url" doc:"Where to subscribe to results. It carries no credentials."`
	NATSAuth     string    `json:"nats_auth" doc:"token: give NATS this same token, which may then subscribe to nats_subjects. operator: ask the operator for credentials."`
	NATSSubjects string    `json:"nats_subjects" doc:"The subjects of the tenant."`
	TokenID      string    `json:"token_id"`
	ExpiresAt    time.Time `json:"expires_at,omitzero" doc:"When the token stops working."`
	Quotas       Quotas    `json:"quotas"`
}

// Blob describes uploaded content.
type Blob struct {
	Digest string `json:"digest"`
	Size   int64  `json:"size"`
}

// Template describes an environment that jobs can name.
type Template struct {
	Name             string              `json:"name"`
	Group            string              `json:"group" doc:"The group of workers that runs its jobs."`
	Runtime          string              `json:"runtime" doc:"runc, gvisor, process, or another of containerd's."`
	Isolation        Isolation           `json:"isolation" enum:"sandbox,none"`
	Languages        []string            `json:"languages"`
	LanguageCommands map[string]Language `json:"language_commands" doc:"How each language is built and run."`
	Images           []string            `json:"images" doc:"Patterns of the images that a job may ask for."`
	Limits           Limits              `json:"limits" doc:"The defaults."`
	MaxLimits        Limits              `json:"max_limits" doc:"The ceilings."`

	Capabilities  []Capability `json:"capabilities" doc:"What its callers can do, such as shell, code, files, terminal, ports and network."`
	AllowCommands []string     `json:"allow_commands,omitzero" doc:"If present, a job's argv or shell must be one command that matches one of these regular expressions from its start."`
	AllowEnv      []string     `json:"allow_env,omitzero" doc:"If present, globs of the only variables that callers may set."`
	Paths         *PathRules   `json:"paths,omitzero"`
	Commands      []Command    `json:"commands" doc:"Its named commands, in order of name."`
}

// Language is how a template builds and runs code. In its commands, {file}, {memory_mb},
// {stack_mb} and {cpus} stand for the job's. A job's build_flags follow Build.
type Language struct {
	File  string            `json:"file" doc:"The name under which the code is saved."`
	Build []string          `json:"build,omitempty"`
	Run   []string          `json:"run"`
	Env   map[string]string `json:"env,omitempty"`
}

// TemplateList is every template, by name.
type TemplateList struct {
	Templates []Template `json:"templates"`
}

// Worker describes a live worker.
type Worker struct {
	ID        string    `json:"id"`
	Group     string    `json:"group"`
	Slots     int       `json:"slots"`
	Jobs      int       `json:"jobs" doc:"Jobs that it is preparing or running."`
	Draining  bool      `json:"draining"`
	LowDisk   bool      `json:"low_disk" doc:"Its disk is nearly full. A group whose workers all say so accepts no new jobs."`
	StartedAt time.Time `json:"started_at"`

	State       WorkerState `json:"state" enum:"active,draining,drained,faulty"`
	Stopping    bool        `json:"stopping" doc:"It drains because its process was told to stop, and cannot be resumed."`
	Fault       string      `json:"fault,omitempty" doc:"Why no job can start on its machine."`
	Version     string      `json:"version"`
	BusySlots   int         `json:"busy_slots"`
	MemoryMB    int64       `json:"memory_mb" doc:"The memory that it gives to jobs."`
	Sessions    int         `json:"sessions"`
	MaxSessions int         `json:"max_sessions"`
	Pool        Pool        `json:"pool"`
}

// WorkerList is every live worker, by id.
type WorkerList struct {
	Workers []Worker `json:"workers"`
}
