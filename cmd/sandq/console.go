package main

import (
	"fmt"
	"io"
	"strconv"
	"strings"
	"sync"
	"time"
	"unicode"

	"github.com/spf13/cobra"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/client"
	"github.com/sandq/sandq/internal/jsonl"
)

// console carries a job's output and sandq's notes. It is safe for concurrent use.
type console struct {
	stdout, stderr io.Writer

	mu sync.Mutex
	// midLine says that the job's stderr has not ended its last line.
	midLine bool
	notedAt map[api.Code]time.Time
}

func newConsole(cmd *cobra.Command) *console {
	return &console{stdout: cmd.OutOrStdout(), stderr: cmd.ErrOrStderr(), notedAt: map[api.Code]time.Time{}}
}

// connect returns a client whose retries are noted on the command's console.
func connect(cmd *cobra.Command) (*client.Client, *console, error) {
	config, err := client.ConfigFromEnv()
	if err != nil {
		return nil, nil, err
	}
	out := newConsole(cmd)
	config.OnRetry = out.noteRetry
	c, err := client.New(config)
	return c, out, err
}

// write passes on a job's output, byte for byte.
func (c *console) write(stream api.Stream, data []byte) error {
	if len(data) == 0 {
		return nil
	}
	to := c.stdout
	if stream == api.Stderr {
		c.mu.Lock()
		defer c.mu.Unlock()
		to, c.midLine = c.stderr, data[len(data)-1] != '\n'
	}
	_, err := to.Write(data)
	return err
}

// note prints a line of sandq's own on stderr.
func (c *console) note(format string, args ...any) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.midLine {
		fmt.Fprintln(c.stderr)
		c.midLine = false
	}
	fmt.Fprintln(c.stderr, "sandq:", printable(fmt.Sprintf(format, args...)))
}

// noteRetry says why nothing is happening, now and then.
func (c *console) noteRetry(cause *api.Error) {
	c.mu.Lock()
	due := time.Since(c.notedAt[cause.Code]) > 30*time.Second
	if due {
		c.notedAt[cause.Code] = time.Now()
	}
	c.mu.Unlock()
	switch {
	case !due:
	case cause.Code == api.CodeTemplateNotReady, cause.Code == api.CodeQuotaExceeded, cause.Code == api.CodeRateLimited:
		c.note("waiting: %s", cause.Message)
	default:
		c.note("retrying: %s", cause.Message)
	}
}

// json prints a value on one line of stdout.
func (c *console) json(v any) error {
	line, err := jsonl.Marshal(v)
	if err == nil {
		_, err = c.stdout.Write(line)
	}
	return err
}

func printEach[T any](c *console, values []T) error {
	for _, v := range values {
		if err := c.json(v); err != nil {
			return err
		}
	}
	return nil
}

// redirect sends all later notes to w.
func (c *console) redirect(w io.Writer) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.stderr = w
}

// printable escapes what could move a terminal's cursor, change its state or
// reorder its text.
func printable(s string) string {
	var b strings.Builder
	for _, r := range s {
		if unicode.IsGraphic(r) {
			b.WriteRune(r)
		} else {
			b.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return b.String()
}
