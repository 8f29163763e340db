package client

import (
	"context"
	"encoding/json"
	"io"
	"strconv"
	"sync"
	"time"

	"github.com/coder/websocket"
	"github.com/coder/websocket/wsjson"

	"github.com/sandq/sandq/api"
)

// Attachment is the near end of a job's terminal. Only Output is required.
type Attachment struct {
	// Input carries what is typed. Closing it only ends the typing: an EOF is the byte 4.
	Input <-chan []byte
	// Resize carries each new size.
	Resize <-chan api.Terminal
	Output io.Writer
}

// Attach joins the terminal of a job that was submitted with one, and returns the
// job when it is final. Output starts with the last 256 KiB from before. After a
// break it goes on where it was; input that was on its way may be lost, and is
// never sent twice. Ending ctx detaches, and leaves the job running.
func (c *Client) Attach(ctx context.Context, id string, to Attachment) (*api.JobInfo, error) {
	path, err := pathOf("job", "/v1/jobs/", id)
	if err != nil {
		return nil, err
	}
	t := terminal{Attachment: to, client: c, path: path + "/terminal?offset="}
	err = c.retry(ctx, func(progress func()) error { return t.join(ctx, progress) })
	refusal, _ := err.(*api.Error) //nolint:errorlint // an error of Output's is not ours to read
	missed := refusal != nil && !refusal.Retryable &&
		(refusal.Code == api.CodeJobNotRunning || refusal.Code == api.CodeSessionEnded || refusal.Code == api.CodeSessionLost)
	if err != nil && !missed {
		return nil, err
	}
	job, err := c.Wait(ctx, id)
	if err != nil {
		return nil, err
	}
	if recorded := job.RawStdout(); missed && !job.StdoutTruncated && t.offset < int64(len(recorded)) {
		if _, err := to.Output.Write(recorded[t.offset:]); err != nil {
			return nil, err
		}
	}
	return &job.JobInfo, nil
}

// terminal is what outlives one connection.
type terminal struct {
	Attachment
	client *Client
	path   string
	offset int64
	size   api.Terminal
}

// join serves one connection, up to the exit.
func (t *terminal) join(ctx context.Context, progress func()) error {
	socket, err := t.client.dialSocket(ctx, t.path+strconv.FormatInt(t.offset, 10), 0)
	if err != nil {
		return err
	}
	var typing sync.WaitGroup
	ctx, cancel := context.WithCancel(ctx)
	opened := time.Now()
	defer func() {
		cancel()
		_ = socket.CloseNow()
		typing.Wait()
		if time.Since(opened) >= steadyAfter {
			progress()
		}
	}()
	typing.Go(func() { t.send(ctx, socket) })
	for {
		kind, data, err := socket.Read(ctx)
		if err != nil {
			return t.client.interrupted(err)
		}
		var message api.TerminalMessage
		switch {
		case kind == websocket.MessageBinary:
			if _, err := t.Output.Write(data); err != nil {
				return err
			}
			t.offset += int64(len(data))
			progress()
		case json.Unmarshal(data, &message) != nil:
			return t.client.foreign("sent a malformed message on a terminal")
		case message.Type == api.TerminalOffset && message.Offset != nil:
			t.offset = *message.Offset
		case message.Type == api.TerminalExit:
			return nil
		}
	}
}

// send passes on input and sizes until the socket breaks, which its reader reports.
func (t *terminal) send(ctx context.Context, socket *websocket.Conn) {
	resize := func() error {
		if !t.size.Valid() {
			return nil
		}
		return wsjson.Write(ctx, socket, api.TerminalMessage{Type: api.TerminalResize, Rows: t.size.Rows, Cols: t.size.Cols})
	}
	for err := resize(); err == nil; {
		select {
		case <-ctx.Done():
			return
		case size, open := <-t.Resize:
			if !open {
				t.Resize = nil
				continue
			}
			t.size = size
			err = resize()
		case typed, open := <-t.Input:
			if !open {
				t.Input = nil
				continue
			}
			err = socket.Write(ctx, websocket.MessageBinary, typed)
		}
	}
}
