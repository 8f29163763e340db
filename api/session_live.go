package api

import (
	"net/http"
	"strconv"
)

// Codes of calls that a dispatcher passes to a session's worker.
const (
	CodeWorkerUnreachable Code = "worker_unreachable"
	CodeCallInterrupted   Code = "call_interrupted"
	CodeStdinClosed       Code = "stdin_closed"
	CodePortClosed        Code = "port_closed"
	CodePortFailed        Code = "port_failed"
)

var liveEntries = []CatalogueEntry{
	{CodeWorkerUnreachable, http.StatusServiceUnavailable, true,
		"The session's worker does not answer. It may be restarting, or the session has just left it.",
		"Send the request again in a few seconds. If the worker stays away, the session becomes hibernated or lost."},
	{CodeCallInterrupted, http.StatusBadGateway, false,
		"The connection to the session's worker broke during the call.",
		"The call may have had its effect, or a part of it. Check before you send it again."},
	{CodeStdinClosed, http.StatusConflict, false,
		"The job's stdin is closed.",
		"Only a background job that was submitted without stdin can be fed, until a call closes it."},
	{CodePortClosed, http.StatusBadGateway, true,
		"Nothing listens on that port inside the session.",
		"Start the server as a background job, on 127.0.0.1 or all addresses, and wait until it listens."},
	{CodePortFailed, http.StatusBadGateway, false,
		"The program on that port gave no HTTP reply.",
		"Read its log. For another protocol, use \"sandq session forward\"."},
}

// Fed is the reply to bytes for a job's stdin.
type Fed struct {
	Bytes  int64 `json:"bytes" doc:"How many were passed on."`
	Closed bool  `json:"closed" doc:"This call closed stdin."`
}

// SignalRequest sends a signal to a running job of a session.
type SignalRequest struct {
	Signal Signal `json:"signal" doc:"A name such as INT or SIGINT, or Linux's number."`
}

// Signaled is the reply to a SignalRequest.
type Signaled struct {
	Number int `json:"number" doc:"The signal that was sent."`
}

// TerminalEvent is the kind of a TerminalMessage.
type TerminalEvent string

// The kinds. A client sends only the first, and ignores any that it does not know.
const (
	// TerminalResize sets Rows and Cols.
	TerminalResize TerminalEvent = "resize"
	// TerminalOffset says where in the terminal's output the next binary message starts.
	TerminalOffset TerminalEvent = "offset"
	// TerminalExit follows the last output.
	TerminalExit TerminalEvent = "exit"
)

// TerminalMessage is a text message on a terminal's WebSocket. Input and output are binary messages.
type TerminalMessage struct {
	Type   TerminalEvent `json:"type"`
	Rows   int           `json:"rows,omitzero"`
	Cols   int           `json:"cols,omitzero"`
	Offset *int64        `json:"offset,omitzero"`
	// ExitCode is absent if the job ended without one.
	ExitCode *int `json:"exit_code,omitzero"`
}

// TCPEOF is the text message that ends one direction of a WebSocket to a session's port.
const TCPEOF = "eof"

// Headers of a reply from a session's port.
const (
	// PortHeader has the port. Without it, the reply is sandq's own.
	PortHeader = "Sandq-Port"
	// LocationHeader stands in for a Location that leads out of the port.
	LocationHeader = "Sandq-Location"
)

// ParsePort reads the number of a TCP port.
func ParsePort(text string) (int, *Error) {
	port, err := strconv.ParseUint(text, 10, 16)
	if err != nil || port == 0 {
		return 0, Invalid("port", "is %s", Quote(text)).Suggest("Give a number from 1 to 65535.")
	}
	return int(port), nil
}
