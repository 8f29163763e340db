package client

import (
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/sandq/sandq/api"
)

var (
	sse    = header("Content-Type", "text/event-stream")
	result = text("event: result\ndata: {\"status\":\"succeeded\"}\n\n")
	alive  = text(": keep-alive\n\n")
)

func outputText(id int, data string) string {
	e := api.OutputEvent{Attempt: 1, Stream: api.Stdout}
	e.SetData([]byte(data))
	return fmt.Sprintf("id: #%d\nevent: output\ndata: %s\n\n", id, asJSON(e))
}

func output(id int, data string) http.HandlerFunc { return text(outputText(id, data)) }

func errorEvent(code api.Code) http.HandlerFunc {
	return text("event: error\ndata: " + asJSON(api.ErrorBody{Error: api.NewError(code, "gave up")}) + "\n\n")
}

func pause(d time.Duration) http.HandlerFunc {
	return func(http.ResponseWriter, *http.Request) { time.Sleep(d) }
}

func collect(t *testing.T, s *server, each time.Duration) (string, error) {
	var all []byte
	info, err := s.Stream(t.Context(), "j", func(e api.OutputEvent) error {
		time.Sleep(each)
		all = append(all, e.Raw()...)
		return nil
	})
	if err == nil {
		equal(t, "status", info.Status, api.StatusSucceeded)
	}
	return string(all), err
}

func TestAStreamResumesAfterItsLastWholeEvent(t *testing.T) {
	second := outputText(2, "\xff")
	faults := map[string]http.HandlerFunc{"stall": hang, "early end": then(), "error event": errorEvent(api.CodeUnavailable)}
	for _, cut := range []int{0, 5, 7, 30, len(second) - 2, len(second) - 1} {
		faults[fmt.Sprint("cut at byte ", cut)] = then(text(second[:cut]), drop)
	}
	for name, fault := range faults {
		t.Run(name, func(t *testing.T) {
			script := steps(then(sse, output(1, "a\n"), alive, fault), then(sse, text(second), result))
			serve(t, Config{}, script, func(t *testing.T, s *server) {
				got, err := collect(t, s, 0)
				must(t, err)
				equal(t, "output", got, "a\n\xff")
				equal(t, "requests", strings.Join(s.seen(), ", "), "GET /v1/jobs/j/events, GET /v1/jobs/j/events#1")
			})
		})
	}
}

func TestAQuietJobAndASlowReaderAreNotStalls(t *testing.T) {
	big := strings.Repeat("\x00", 300_000)
	quiet := then(pause(20*time.Second), alive)
	unknown := text("event: later\r\ndata: ?\r\n\r\n")
	serve(t, Config{}, steps(then(sse, quiet, quiet, quiet, unknown, output(1, "a"), output(2, big), result)), func(t *testing.T, s *server) {
		got, err := collect(t, s, time.Hour)
		must(t, err)
		equal(t, "output is whole", got == "a"+big, true)
		equal(t, "requests", len(s.seen()), 1)
	})
}

func TestProgressRenewsAStreamsPatience(t *testing.T) {
	for _, progress := range steps(then(output(1, "x"), pause(time.Second)), then(pause(10*time.Second), alive)) {
		flaky := then(sse, progress, drop)
		serve(t, Config{Patience: time.Second}, steps(flaky, flaky, flaky, flaky, then(sse, result)), func(t *testing.T, s *server) {
			_, err := collect(t, s, 0)
			must(t, err)
		})
	}
}

func TestAStreamThatCannotGoOnEndsWithAnError(t *testing.T) {
	for name, c := range map[string]struct {
		reply http.HandlerFunc
		want  api.Code
	}{
		"greets and fails for ever": {then(sse, alive, errorEvent(api.CodeUnavailable)), api.CodeUnavailable},
		"job forgotten":             {then(sse, errorEvent(api.CodeJobNotFound)), api.CodeJobNotFound},
		"not a stream":              {text("<html>"), api.CodeInternal},
		"malformed output":          {then(sse, text("event: output\ndata: {\n\n")), api.CodeInternal},
		"null result":               {then(sse, text("event: result\ndata: null\n\n")), api.CodeInternal},
	} {
		t.Run(name, func(t *testing.T) {
			serve(t, Config{}, steps(c.reply), func(t *testing.T, s *server) {
				_, err := collect(t, s, 0)
				_ = wantCode(t, err, c.want)
			})
		})
	}
}

func TestACallbacksErrorEndsTheStream(t *testing.T) {
	serve(t, Config{}, steps(then(sse, output(1, "a"), hang)), func(t *testing.T, s *server) {
		full := errors.New("disk full")
		_, err := s.Stream(t.Context(), "j", func(api.OutputEvent) error { return full })
		equal(t, "error", err, full)
	})
}
