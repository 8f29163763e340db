//go:build linux

package guest

import (
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/sandq/sandq/internal/guest/wire"
)

// runner runs a task on the cell thread.
type runner func(task func() error) error

// request is a request with its connection and descriptors.
type request struct {
	wire.Request
	conn *wire.Conn
	fds  []int
}

// next closes a connection that has no more requests, and returns nil.
func next(conn *wire.Conn) *request {
	req, fds, err := conn.Next()
	if err == nil {
		return &request{req, conn, fds}
	}
	if !errors.Is(err, io.EOF) {
		fmt.Fprintln(os.Stderr, "read a request:", err)
	}
	_ = conn.Close()
	return nil
}

// serve answers a request, which may be nil, and those that follow on its connection.
func (g *guest) serve(r *request) {
	for ; r != nil; r = next(r.conn) {
		switch {
		case r.Prepare != nil:
			g.post(func() { g.serveHere(r) })
			return
		case r.Session != nil && r.Session.Dial != 0:
			g.relay(r.conn, r.Session.Dial)
			_ = r.conn.Close()
			return
		case !g.answer(r, g.onCellThread):
			return
		}
	}
}

// serveHere is serve on the cell thread, which spares each step of a job two
// changes of thread. It goes on for as long as nothing else needs that thread.
func (g *guest) serveHere(r *request) {
	for r != nil && r.Session == nil && r.File == nil {
		if !g.answer(r, func(task func() error) error { return task() }) {
			return
		}
		switch asked, died := g.awaitRequest(r.conn, g.watchedInit(r)); {
		case died: // a worker takes silence for health
			_ = r.conn.Close()
			return
		case !asked:
			go func() { g.serve(next(r.conn)) }()
			return
		}
		r = next(r.conn)
	}
	go g.serve(r)
}

// watchedInit returns the init of the cell that r has made, or 0.
func (g *guest) watchedInit(r *request) int {
	if r.Prepare == nil || g.cell == nil {
		return 0
	}
	return g.cell.init
}

// answer closes a connection that has broken, and returns false.
func (g *guest) answer(r *request, onCellThread runner) bool {
	reply, err := g.handle(r.Request, r.fds, r.conn, onCellThread)
	wire.CloseAll(r.fds...)
	if err != nil && !errors.As(err, &reply.Refusal) {
		reply.Fault = err.Error()
	}
	if err = r.conn.Answer(reply); err != nil {
		_ = r.conn.Close()
	}
	return err == nil
}
