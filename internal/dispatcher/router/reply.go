package router

import (
	"io"
	"net/http"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/sandq/sandq/internal/dispatcher/control"
	"github.com/sandq/sandq/internal/dispatcher/replybudget"
)

// A caller who takes longer than slowRead for one piece of a reply is cut off, but only if others wait for its memory.
const (
	replyPieceBytes = 64 << 10
	slowRead        = 5 * time.Second
)

func writeJSON(w http.ResponseWriter, status int, v any) {
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.WriteHeader(status)
	if json.MarshalWrite(StreamWriter{w}, v, control.JSONOptions) == nil { // it fails only if the caller has gone
		_, _ = io.WriteString(w, "\n")
	}
}

// StreamWriter gives each piece of a reply its own deadline.
type StreamWriter struct{ http.ResponseWriter }

func (s StreamWriter) Write(p []byte) (written int, err error) {
	for written < len(p) && err == nil {
		s.RenewDeadline()
		var n int
		n, err = s.ResponseWriter.Write(p[written:min(written+1<<20, len(p))])
		written += n
	}
	return written, err
}

// RenewDeadline gives the next write its full time. The end of a reply that was long silent needs it.
func (s StreamWriter) RenewDeadline() {
	_ = http.NewResponseController(s.ResponseWriter).SetWriteDeadline(time.Now().Add(stallTimeout))
}

// Unwrap is for http.ResponseController.
func (s StreamWriter) Unwrap() http.ResponseWriter { return s.ResponseWriter }

// budgetedWriter cuts off a slow caller whose reply holds memory that others wait for.
type budgetedWriter struct {
	http.ResponseWriter
	memory *replybudget.Reservation
}

func (w *budgetedWriter) Write(p []byte) (written int, err error) {
	if !w.memory.Counts() {
		return w.ResponseWriter.Write(p)
	}
	for written < len(p) && err == nil {
		w.abortIfSlow(func() {
			var n int
			n, err = w.ResponseWriter.Write(p[written:min(written+replyPieceBytes, len(p))])
			written += n
		})
	}
	return written, err
}

// FlushError is for http.ResponseController, as is Unwrap.
func (w *budgetedWriter) FlushError() (err error) {
	w.abortIfSlow(func() { err = http.NewResponseController(w.ResponseWriter).Flush() })
	return err
}

func (w *budgetedWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }

// abortIfSlow calls write, and breaks it off if it is slow while others wait for the reply's memory.
func (w *budgetedWriter) abortIfSlow(write func()) {
	if !w.memory.Counts() {
		write()
		return
	}
	written, checked := make(chan struct{}), make(chan struct{})
	timer := time.AfterFunc(slowRead, func() {
		defer close(checked)
		for !w.memory.BlocksOthers() {
			select {
			case <-written:
				return
			case <-time.After(slowRead / 10):
			}
		}
		_ = http.NewResponseController(w.ResponseWriter).SetWriteDeadline(time.Now())
	})
	write()
	if !timer.Stop() {
		close(written)
		<-checked
	}
}
