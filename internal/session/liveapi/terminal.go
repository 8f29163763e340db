//go:build linux

package liveapi

import (
	"context"
	"errors"
	"io"
	"net/http"
	"strconv"
	"sync"
	"time"

	"github.com/coder/websocket"
	"github.com/coder/websocket/wsjson"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/strictjson"
	"github.com/sandq/sandq/internal/workerrpc"
)

// keepAlive keeps proxies from closing a quiet terminal.
const keepAlive = 25 * time.Second

func (j *Job) serveTerminal(w http.ResponseWriter, r *workerrpc.Request) (err error) {
	if j.screen == nil {
		return api.NewError(api.CodeInvalidRequest, "the job has no terminal").
			Suggest("Submit it with background and terminal, or follow its events.")
	}
	var offset int64
	if text := r.URL.Query().Get("offset"); text != "" {
		offset, err = strconv.ParseInt(text, 10, 64)
		if err != nil || offset < 0 {
			return api.Invalid("offset", "is %s", api.Quote(text)).Suggest("Give the count of bytes that you have, or leave it out.")
		}
	}
	v, detach := j.screen.attach(offset)
	defer detach()
	socket := accept(w, r.Request)
	if socket == nil {
		return nil
	}
	ctx, cancel := context.WithCancel(r.Context())
	var helpers sync.WaitGroup
	helpers.Go(func() {
		defer cancel()
		j.takeInput(ctx, socket)
	})
	helpers.Go(func() {
		for {
			select {
			case <-ctx.Done():
				return
			case <-time.After(keepAlive):
				_ = socket.Ping(ctx) // a broken socket ends takeInput
			}
		}
	})
	if j.show(ctx, socket, v) == nil {
		_ = socket.Close(websocket.StatusNormalClosure, "")
	}
	cancel()
	helpers.Wait()
	_ = socket.CloseNow()
	return nil
}

// show sends the output and then the exit.
func (j *Job) show(ctx context.Context, socket *websocket.Conn, v *viewer) error {
	tell := func(offset int64) error {
		return wsjson.Write(ctx, socket, api.TerminalMessage{Type: api.TerminalOffset, Offset: &offset})
	}
	expected := v.offset
	if err := tell(expected); err != nil {
		return err
	}
	for {
		data, offset, err := j.screen.next(ctx, v)
		if errors.Is(err, io.EOF) {
			return wsjson.Write(ctx, socket, api.TerminalMessage{Type: api.TerminalExit, ExitCode: j.exitCode.Load()})
		}
		if err == nil && offset != expected {
			err = tell(offset)
		}
		if err == nil {
			err = socket.Write(ctx, websocket.MessageBinary, data)
		}
		if err != nil {
			return err
		}
		expected = offset + int64(len(data))
	}
}

// takeInput runs until the socket ends. It drops what comes after the job's end.
func (j *Job) takeInput(ctx context.Context, socket *websocket.Conn) {
	for {
		kind, message, err := socket.Reader(ctx)
		if err != nil {
			return
		}
		if kind == websocket.MessageBinary {
			if _, err := j.stdin.feed(ctx, message); err != nil {
				_, _ = io.Copy(io.Discard, message)
			}
			continue
		}
		text, _ := io.ReadAll(io.LimitReader(message, 1<<10))
		var order api.TerminalMessage
		refusal := strictjson.Decode(text, &order)
		size := api.Terminal{Rows: order.Rows, Cols: order.Cols}
		if refusal != nil || order.Type != api.TerminalResize || !size.Valid() {
			_ = socket.Close(websocket.StatusPolicyViolation, `send input as binary, and as text only {"type":"resize","rows":24,"cols":80}`)
			return
		}
		_ = j.act(ctx, func(p Process) error { return p.Resize(ctx, size) }) // it fails only as the job ends
	}
}

// accept returns nil once it has refused the request.
func accept(w http.ResponseWriter, r *http.Request) *websocket.Conn {
	// The origin does not matter: a page cannot borrow a bearer token as it can a cookie.
	socket, err := websocket.Accept(w, r, &websocket.AcceptOptions{InsecureSkipVerify: true})
	if err != nil {
		return nil
	}
	socket.SetReadLimit(-1) // messages are streamed
	return socket
}
