// Package bus owns a daemon's connections to NATS, and is the only importer of
// nats.go. It offers plain messages, JetStream's streams, byte streams to a worker,
// and the logins of tenants. What is sent and stored is for packages results and
// blobs to say.
package bus

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/url"
	"slices"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/sandq/sandq/internal/version"
)

const (
	callTimeout    = 5 * time.Second
	reconnectPause = 200 * time.Millisecond
	// oldestNATS is the first version whose direct gets take a start time.
	oldestNATS = "2.11"
	// minPayload is the max_payload that a result message may need.
	minPayload = 1 << 20
)

// Message is a message with its subject and header.
type Message = nats.Msg

// Header is the header of a Message.
type Header = nats.Header

// Conn is a daemon's connections to NATS. It is safe for concurrent use.
//
// NATS drops a connection for which it has its max_pending of 64 MiB waiting. So the
// main connection gets only small messages and a bounded number of stored ones. What
// others send at their own pace, to byte streams and to watches, comes by connections
// of its own.
type Conn struct {
	JetStream *JetStream
	Watches   *Watches

	main        *connection
	streamConns *streamConnPool
	log         *slog.Logger
}

// Open connects, and checks that the server will do. After that it reconnects for ever.
func Open(natsURL, name string, log *slog.Logger) (*Conn, error) {
	natsURL, secure, err := cutTLS(natsURL)
	if err != nil {
		return nil, err
	}
	dialer := dialer{name: name, secure: secure, log: log}
	main, err := dialer.connect(natsURL, "calls")
	if err != nil {
		return nil, explainConnectError(natsURL, err)
	}
	// A further connection first tries the server of the main one, which is alive even if
	// all those in the URL are not.
	connectAgain := func(purpose string, options ...nats.Option) (*connection, error) {
		return dialer.connect(main.ConnectedUrl()+","+natsURL, purpose, append(options, nats.DontRandomize())...)
	}
	c := &Conn{
		Watches:     &Watches{connect: func() (*connection, error) { return connectAgain("watches", nats.RetryOnFailedConnect(true)) }},
		main:        main,
		streamConns: &streamConnPool{connect: func() (*connection, error) { return connectAgain("streams") }},
		log:         log,
	}
	err = checkServer(main.Conn)
	if err == nil {
		c.JetStream, err = newJetStream(main.Conn, log)
	}
	if err != nil {
		main.close()
		return nil, fmt.Errorf("connect to NATS at %s: %w", PublicURL(natsURL), err)
	}
	return c, nil
}

// explainConnectError tells an outage from a mistake, and shows no secret of the URL.
func explainConnectError(natsURL string, err error) error {
	if withSecret, ok := errors.AsType[*url.Error](err); ok {
		return fmt.Errorf("read the NATS URL: %w; write it as nats://[TOKEN@]HOST:PORT", withSecret.Err)
	}
	if errors.Is(err, nats.ErrAuthorization) {
		return fmt.Errorf("connect to NATS at %s: %w; correct the token or password in the URL", PublicURL(natsURL), err)
	}
	return fmt.Errorf("connect to NATS at %s: %w: %w", PublicURL(natsURL), ErrUnavailable, err)
}

func checkServer(conn *nats.Conn) error {
	if found := conn.ConnectedServerVersion(); version.Before(found, oldestNATS) {
		return fmt.Errorf("the server has version %s, and sandq needs %s or later; upgrade NATS", found, oldestNATS)
	}
	if found := conn.MaxPayload(); found < minPayload {
		return fmt.Errorf("the server has a max_payload of %d bytes, and sandq needs %d; raise it in the server's configuration", found, minPayload)
	}
	return nil
}

// Connected reports whether there is a connection, as far as this side knows.
func (c *Conn) Connected() bool { return c.main.IsConnected() }

// Ping reports whether the server answers. If it does, it has all that was published before.
func (c *Conn) Ping(ctx context.Context) error {
	if !c.Connected() {
		return ErrUnavailable
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	return classify(c.main.FlushWithContext(ctx))
}

// Publish sends a message to whoever is subscribed now, without waiting for the server.
func (c *Conn) Publish(subject string, data []byte) error {
	return classify(c.main.Publish(subject, data))
}

// Close sends what is buffered and disconnects.
func (c *Conn) Close() {
	c.Watches.close()
	c.streamConns.close()
	c.main.close()
	c.JetStream.fetches.abandoned.Wait()
}

// dialer has what all the connections of a Conn are made with.
type dialer struct {
	name string
	// secure is nil unless the URL names TLS files.
	secure nats.Option
	log    *slog.Logger
}

func (d dialer) connect(natsURL, purpose string, more ...nats.Option) (*connection, error) {
	closed := make(chan struct{})
	options := []nats.Option{
		nats.Name(d.name), d.secure,
		nats.MaxReconnects(-1), nats.ReconnectWait(reconnectPause), nats.IgnoreAuthErrorAbort(),
		nats.PingInterval(5 * time.Second), nats.MaxPingsOutstanding(3), nats.FlusherTimeout(callTimeout),
		// Whatever must arrive is sent again by its owner, so nothing waits here for a reconnect.
		nats.ReconnectBufSize(-1),
		nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) {
			if !errors.Is(err, nats.ErrSlowConsumer) { // watchers drop messages on purpose
				d.log.Warn("NATS reported an error", "error", err)
			}
		}),
		nats.DisconnectErrHandler(func(_ *nats.Conn, err error) {
			if err != nil {
				d.log.Warn("lost the connection to NATS", "for", purpose, "error", err)
			}
		}),
		nats.ReconnectHandler(func(*nats.Conn) { d.log.Info("reconnected to NATS", "for", purpose) }),
		nats.ClosedHandler(func(*nats.Conn) { close(closed) }),
	}
	conn, err := nats.Connect(natsURL, slices.Concat(options, more)...)
	if err != nil {
		return nil, err
	}
	return &connection{Conn: conn, closed: closed}, nil
}

// connection is one connection to NATS.
type connection struct {
	*nats.Conn
	// closed is closed after its last callback.
	closed chan struct{}
}

// close sends what is buffered and disconnects.
func (c *connection) close() {
	c.Close()
	<-c.closed
}
