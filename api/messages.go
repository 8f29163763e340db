package api

// MessageVersion is the "v" of the NATS messages that this release sends.
const MessageVersion = 1

// ResultMessage is the msgpack body on a job's result subject. Its keys are the
// json tags.
type ResultMessage struct {
	V int `json:"v"`
	JobInfo
	Stdout []byte `json:"stdout"`
	Stderr []byte `json:"stderr"`
	// OutputComplete is false when Stdout and Stderr hold only the start of the
	// kept output. The HTTP API has all of it.
	OutputComplete bool `json:"output_complete"`
}

// OutputMessage is the msgpack body on a job's output subject. Its keys are the
// json tags.
type OutputMessage struct {
	V       int    `json:"v"`
	ID      string `json:"id"`
	Attempt int    `json:"attempt"`
	Stream  Stream `json:"stream"`
	Offset  int64  `json:"offset"`
	Data    []byte `json:"data"`
}

// ResultSubject returns the NATS subject of a job's result. The batch is empty
// for a job that is in none.
func ResultSubject(tenant, batch, id string) string {
	if batch == "" {
		batch = "_"
	}
	return "sandq." + tenant + ".result." + batch + "." + id
}

// OutputSubject returns the NATS subject of a job's live output.
func OutputSubject(tenant, id string) string {
	return "sandq." + tenant + ".output." + id
}
