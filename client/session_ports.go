package client

import (
	"context"
	"errors"
	"io"
	"net/http"
	"strconv"
	"time"

	"github.com/coder/websocket"

	"github.com/sandq/sandq/api"
)

// PortConn is a TCP connection to a port in a session. One goroutine may read while another writes.
type PortConn struct {
	socket  *websocket.Conn
	message io.Reader
	ended   bool
}

// DialPort connects to a TCP port on a session's loopback. ctx bounds only the
// dial. If nothing listens there, the error is port_closed, at once.
func (c *Client) DialPort(ctx context.Context, id string, port int) (*PortConn, error) {
	path, err := sessionPath(id)
	if err != nil {
		return nil, err
	}
	var socket *websocket.Conn
	err = c.retry(ctx, func(func()) (err error) {
		socket, err = c.dialSocket(ctx, path+"/tcp/"+strconv.Itoa(port), sandboxSlack)
		if failure, ok := errors.AsType[*transient](err); ok && failure.cause.Code == api.CodePortClosed {
			return failure.cause
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return &PortConn{socket: socket}, nil
}

// Read returns io.EOF only if the program ended its side, and never after a break.
func (p *PortConn) Read(b []byte) (n int, err error) {
	for n == 0 && len(b) > 0 {
		if p.ended {
			return 0, io.EOF
		}
		if p.message == nil {
			kind, message, err := p.socket.Reader(context.Background())
			if err != nil {
				return 0, portBroke(err)
			}
			p.message, p.ended = message, kind == websocket.MessageText
			continue
		}
		if n, err = p.message.Read(b); err == io.EOF { //nolint:errorlint // a wrapped one is a break
			p.message = nil
		} else if err != nil {
			return n, portBroke(err)
		}
	}
	return n, nil
}

func (p *PortConn) Write(b []byte) (int, error) {
	if err := p.socket.Write(context.Background(), websocket.MessageBinary, b); err != nil {
		return 0, portBroke(err)
	}
	return len(b), nil
}

// CloseWrite gives the program an EOF. Reading goes on.
func (p *PortConn) CloseWrite() error {
	if err := p.socket.Write(context.Background(), websocket.MessageText, []byte(api.TCPEOF)); err != nil {
		return portBroke(err)
	}
	return nil
}

// Close ends the connection, after a few seconds at most for what was written to arrive.
func (p *PortConn) Close() error {
	_ = p.socket.Close(websocket.StatusNormalClosure, "") // the connection is gone either way
	return nil
}

func portBroke(err error) error {
	return api.NewError(api.CodeCallInterrupted, "the connection to the port broke: %v", err)
}

// dialSocket makes one try to open a WebSocket. slack is more time that the dispatcher may need before it replies.
func (c *Client) dialSocket(ctx context.Context, path string, slack time.Duration) (*websocket.Conn, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, c.config.StallTimeout+slack, errStalled)
	defer cancel()
	bare, err := c.build(ctx, request{method: http.MethodGet}, nil)
	if err != nil {
		return nil, err
	}
	socket, response, err := websocket.Dial(ctx, c.config.URL+path, &websocket.DialOptions{HTTPClient: &c.http, HTTPHeader: bare.Header}) //nolint:bodyclose // Dial does it
	if response == nil {
		return nil, c.transportError(err)
	}
	c.reached.Store(true)
	if err != nil {
		return nil, c.refusal(&reply{client: c, response: response, cancel: func(error) {}})
	}
	socket.SetReadLimit(maxEventBytes)
	return socket, nil
}
