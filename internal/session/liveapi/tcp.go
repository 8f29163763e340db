//go:build linux

package liveapi

import (
	"context"
	"errors"
	"io"
	"net/http"

	"github.com/coder/websocket"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/runner"
)

// serveTCP joins a WebSocket with conn. Each direction ends by itself, and the
// client closes the socket when it has read what it wants.
func serveTCP(conn runner.Port, _ int, w http.ResponseWriter, r *http.Request) error {
	socket := accept(w, r)
	if socket == nil {
		return nil
	}
	ctx, cancel := context.WithCancel(r.Context())
	relayed := make(chan struct{})
	go func() {
		defer close(relayed)
		if fromPort(ctx, socket, conn) != nil {
			_ = socket.Close(websocket.StatusBadGateway, "the connection in the session broke")
		}
	}()
	if refused := toPort(ctx, socket, conn); refused {
		select { // the program's last words may say why
		case <-relayed:
		case <-ctx.Done():
		}
		_ = socket.Close(websocket.StatusBadGateway, "the program closed the connection")
	}
	cancel()
	_, _ = conn.Close(), socket.CloseNow()
	<-relayed
	return nil
}

func fromPort(ctx context.Context, socket *websocket.Conn, conn runner.Port) error {
	buffer := make([]byte, 32<<10)
	for {
		n, err := conn.Read(buffer)
		if n > 0 {
			if err := socket.Write(ctx, websocket.MessageBinary, buffer[:n]); err != nil {
				return err
			}
		}
		if errors.Is(err, io.EOF) {
			return socket.Write(ctx, websocket.MessageText, []byte(api.TCPEOF))
		}
		if err != nil {
			return err
		}
	}
}

// toPort runs until the socket ends, or conn refuses a write.
func toPort(ctx context.Context, socket *websocket.Conn, conn runner.Port) (refused bool) {
	buffer := make([]byte, 32<<10)
	for {
		kind, message, err := socket.Reader(ctx)
		if err != nil {
			return false
		}
		if kind == websocket.MessageText {
			if text, _ := io.ReadAll(io.LimitReader(message, 16)); string(text) != api.TCPEOF {
				_ = socket.Close(websocket.StatusPolicyViolation, "send bytes as binary, and as text only "+api.TCPEOF)
				return false
			}
			_ = conn.CloseWrite() // a broken connection shows in fromPort
			continue
		}
		for err == nil {
			var n int
			n, err = message.Read(buffer)
			if n > 0 {
				if _, err := conn.Write(buffer[:n]); err != nil {
					return true
				}
			}
		}
	}
}
