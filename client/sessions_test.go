package client

import (
	"encoding/json"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/coder/websocket"

	"github.com/sandq/sandq/api"
)

func TestARepeatedAcquireOrForkKeepsItsID(t *testing.T) {
	var ids []string
	note := func(_ http.ResponseWriter, r *http.Request) {
		var body struct{ ID string }
		_ = json.NewDecoder(r.Body).Decode(&body)
		ids = append(ids, body.ID)
	}
	lost := then(note, drop)
	serve(t, Config{}, steps(lost, then(note, text(`{"state": "active"}`)), lost, then(note, text(`{"sessions": []}`))), func(t *testing.T, s *server) {
		_, err := s.AcquireSession(t.Context(), api.SessionRequest{})
		must(t, err)
		_, err = s.ForkSession(t.Context(), "s", api.ForkRequest{})
		must(t, err)
		if len(ids) != 4 || ids[0] == "" || ids[0] != ids[1] || ids[2] == "" || ids[2] != ids[3] {
			t.Errorf("sent the ids %q", ids)
		}
	})
}

func TestInputAndSignalsAreRepeatedOnlyIfTheyDidNotArrive(t *testing.T) {
	for name, call := range map[string]func(*testing.T, *server) error{
		"signal": func(t *testing.T, s *server) error { return s.Signal(t.Context(), "j", "INT") },
		"stdin": func(t *testing.T, s *server) error {
			_, err := s.Feed(t.Context(), "j", strings.NewReader("once"), false)
			return err
		},
	} {
		t.Run(name, func(t *testing.T) {
			for _, unclear := range steps(drop, status(http.StatusBadGateway), refuse(api.CodeCallInterrupted)) {
				serve(t, Config{}, steps(refuse(api.CodeWorkerUnreachable), unclear), func(t *testing.T, s *server) {
					_ = wantCode(t, call(t, s), api.CodeCallInterrupted)
					equal(t, "requests", len(s.seen()), 2)
				})
			}
		})
	}
}

// socket sends messages on a WebSocket, as text if they are JSON, and breaks.
func socket(messages ...string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		conn, err := websocket.Accept(w, r, nil)
		if err != nil {
			return
		}
		for _, message := range messages {
			kind := websocket.MessageBinary
			if json.Valid([]byte(message)) {
				kind = websocket.MessageText
			}
			_ = conn.Write(r.Context(), kind, []byte(message))
		}
		_ = conn.CloseNow()
	}
}

func TestATerminalGoesOnWhereItBroke(t *testing.T) {
	script := steps(socket(`{"type": "offset", "offset": 100}`, "abc"), socket(`{"type": "new"}`, "def", `{"type": "exit"}`), job(api.StatusSucceeded))
	serve(t, Config{}, script, func(t *testing.T, s *server) {
		var screen strings.Builder
		_, err := s.Attach(t.Context(), "j", Attachment{Output: &screen})
		must(t, err)
		equal(t, "output", screen.String(), "abcdef")
		equal(t, "second request", s.seen()[1], "GET /v1/jobs/j/terminal?offset=103")
	})
}

func TestABrokenPortIsNoEOF(t *testing.T) {
	serve(t, Config{}, steps(socket("abc")), func(t *testing.T, s *server) {
		conn, err := s.DialPort(t.Context(), "s", 80)
		must(t, err)
		defer conn.Close()
		got, err := io.ReadAll(conn)
		equal(t, "bytes", string(got), "abc")
		_ = wantCode(t, err, api.CodeCallInterrupted)
	})
}
